"""Lists the top-level names for the reference. They load lazily, which hides them from MkDocs."""

import inspect

import jaxssp as js

MARK = "<!-- every top-level name -->"
OPTIONS = "\n    options: {heading_level: 3, show_root_heading: true, show_root_full_path: false}"


def on_page_markdown(markdown: str, **_: object) -> str:
    members = [getattr(js, name) for name in js.__all__]
    functions = list(filter(inspect.isfunction, members))
    returned = (inspect.get_annotations(function).get("return") for function in functions)
    results = [x for x in dict.fromkeys(returned) if hasattr(x, "_fields") and x not in members]
    classes = list(filter(inspect.isclass, members))
    learners = [cls for cls in classes if js.Learner in cls.__bases__]
    sections = {
        "Functions": functions,
        "What they return": results,
        "Classes": [cls for cls in classes if cls not in learners],
        "Learners": learners,
    }
    lines = []
    for title, entries in sections.items():
        lines += [f"## {title}", *(f"::: {x.__module__}.{x.__name__}{OPTIONS}" for x in entries)]
    return markdown.replace(MARK, "\n\n".join(lines))

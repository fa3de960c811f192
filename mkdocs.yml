site_name: jaxssp
strict: true
hooks: [docs/hooks.py]
exclude_docs: hooks.py
validation:
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
nav:
  - index.md
  - tutorial.md
  - Using it:
      - model.md
      - cycles.md
      - simulation.md
      - problems.md
      - files.md
      - command-line.md
      - plots.md
      - scaling.md
  - Learners:
      - learners.md
      - algorithms.md
      - baselines.md
      - open-problems.md
      - projection.md
      - custom.md
      - testing.md
  - Reference:
      - jaxssp: reference/jaxssp.md
      - parts: reference/parts.md
      - adversaries: reference/adversaries.md
      - problems: reference/problems.md
      - plot: reference/plot.md
      - testing: reference/testing.md
  - performance.md
  - claims.md
  - architecture.md

"""What `jaxssp run` and `jaxssp merge` do."""

import contextlib
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import jax
import tomli_w
import xarray as xr

import jaxssp as js
from jaxssp.core.files import replacing
from jaxssp.core.types import Json
from jaxssp.experiment import report
from jaxssp.experiment.figures import figures
from jaxssp.experiment.folder import OutputFolder
from jaxssp.experiment.parts import at
from jaxssp.experiment.reading import BUILT_IN, build_experiment, read_document
from jaxssp.results.storage import writes_files
from jaxssp.runner.devices import Team
from jaxssp.runner.hosts import failing_together


def run(
    path: Path | None,
    changes: dict[str, object],
    out: Path | None,
    overwrite: bool,
    progress: bool | None,
) -> None:
    path, team = path or BUILT_IN, Team.here()
    with contextlib.ExitStack() as stack:
        with failing_together(team):
            document = read_document(path, changes)
            folder = OutputFolder(out, overwrite) if writes_files() else None
            if folder is not None:
                stack.enter_context(folder.removed_if_unused())
        stack.enter_context(jax.enable_x64(document["precision"] == "float64"))
        with failing_together(team), at(str(path)):
            experiment = build_experiment(document)

        players = experiment.mdp, experiment.learners, experiment.adversary
        progress = progress if folder is not None else False
        results = js.simulate(*players, **experiment.options, progress=progress)
        # The others wait here, since at their exit JAX would give process 0 only five minutes.
        with failing_together(team):
            if folder is not None:
                _write(results, folder, experiment.resolved, experiment.mdp)


def merge(paths: Sequence[Path], out: Path | None, overwrite: bool) -> None:
    paths = [path / "results.nc" if path.is_dir() else path for path in paths]
    folder = OutputFolder(out, overwrite)
    with folder.removed_if_unused():
        parts = [js.load(path) for path in paths]
        try:
            results = js.merge(parts)
        except (ValueError, TypeError) as error:
            named = re.search(r"entr(y|ies) \d+( and \d+)*", str(error))
            numbers = re.findall(r"\d+", named[0] if named else "")
            legend = [f"\n  entry {i}: {paths[int(i)]}" for i in numbers]
            raise ValueError(f"{error}{''.join(legend)}") from error
        _write(results, folder)


def _write(
    results: xr.Dataset,
    folder: OutputFolder,
    resolved: dict[str, Json] | None = None,
    mdp: js.MDP | None = None,
) -> None:
    """The results go first, since all else can be made again from them."""
    where, written = folder.ready(), ["results.nc", "summary.csv"]
    summary = js.summarize(results)
    try:
        js.save(results, where / "results.nc")
        folder.remove_stale()
        with replacing(where / "summary.csv") as temporary:
            report.write_csv(summary, temporary)
        if resolved is not None:
            with replacing(where / "resolved.toml") as temporary:
                temporary.write_text(_resolved_text(resolved, results), encoding="utf-8")
            written.append("resolved.toml")
        for name, figure in figures(results, mdp):
            with replacing(where / name) as temporary:
                figure.savefig(temporary, format="png")
            written.append(name)
    finally:
        # Last, so that a closed pipe loses no file; and always, so that a full disk leaves this.
        _show(report.summary_text(results, summary))
    _show(f"\nWrote {', '.join(written)} to {where}")


def _show(text: str) -> None:
    """A name may have letters that the output's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def _resolved_text(resolved: dict[str, Json], results: xr.Dataset) -> str:
    """Tuned defaults are comments, so that a run with other episodes tunes them again."""
    notes = [
        f"Run by jaxssp {results.attrs['jaxssp_version']} with JAX {results.attrs['jax_version']} "
        f"on {results.attrs['platform']}. `jaxssp run` on this file repeats it.",
        f"The rewards' bounds: {results.attrs['bounds'].tolist()}",
        "The learners' settings as they were used:",
        *(
            f"  {json.dumps(name)}: {json.dumps(settings)}"
            for name, settings in json.loads(results.attrs["settings"]).items()
        ),
    ]
    return "".join(f"# {note}\n" for note in notes) + "\n" + tomli_w.dumps(resolved)

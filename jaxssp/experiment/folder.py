"""The output folder, which is claimed before the work and never loses an earlier run."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxssp.core.files import remove

DEFAULT = Path("jaxssp-results")
FILES = ("results.nc", "summary.csv", "regret.png", "sweep.png", "policies.png", "resolved.toml")


class OutputFolder:
    def __init__(self, path: Path | None, overwrite: bool) -> None:
        """Make sure that the outputs can be written. With no `path`, take a new folder."""
        self._overwrite = overwrite
        is_free = path is None and not overwrite
        self.path = path = path or DEFAULT
        try:
            self._is_new = is_free or not path.exists()
            self.path = _new_folder_like(path) if is_free else path
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise ValueError(f"cannot write to the folder {path}: {reason}") from None
        if (earlier := self._earlier()) and not overwrite:
            raise ValueError(
                f"{path} already holds {earlier[0].name}: choose another --out, or add --overwrite"
            )

    @contextlib.contextmanager
    def removed_if_unused(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._is_new and not any(self.path.glob("*")):
                with contextlib.suppress(OSError):
                    self.path.rmdir()

    def ready(self) -> Path:
        """Where to write now. If another run has filled the folder meanwhile, one beside it."""
        if self._earlier() and not self._overwrite:
            self.path = _new_folder_like(self.path.resolve())
        return self.path

    def remove_stale(self) -> None:
        """Once the new results are safe, what showed the old ones must go."""
        for path in self._earlier():
            if path.name != FILES[0]:
                remove(path)

    def _earlier(self) -> list[Path]:
        return [self.path / name for name in FILES if (self.path / name).exists()]


def _new_folder_like(path: Path) -> Path:
    """The first free name of path, path-2, path-3... Making it is the claim, so runs may race."""
    for number in itertools.count(1):
        candidate = path if number == 1 else path.with_name(f"{path.name}-{number}")
        with contextlib.suppress(FileExistsError):
            candidate.mkdir()
            return candidate
    raise AssertionError("unreachable")

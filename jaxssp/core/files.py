"""Writing a file whole or not at all."""

import contextlib
import errno
import os
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
# Windows neither replaces nor deletes a file that is open, and virus scanners open them briefly.
PAUSES_IN_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 2)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` once it is safely on disk. Errors name `path`.

    If another program keeps hold of `path`, the error's number is `EBUSY`.
    """
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        _move(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def remove(path: Path) -> None:
    _patiently(path.unlink)


def _move(finished: Path, path: Path) -> None:
    try:
        _patiently(lambda: os.replace(finished, path))
    except PermissionError as error:
        spare = finished.replace(path.with_name(f"{path.name}.new"))
        reason = f"it is protected or open in another program, so the new file is {spare.name}"
        raise OSError(errno.EBUSY, reason) from error


def _patiently(change: Callable[[], None]) -> None:
    for pause in PAUSES_IN_SECONDS:
        with contextlib.suppress(PermissionError):
            return change()
        time.sleep(pause)
    return change()

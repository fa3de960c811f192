"""The text of a file, which may be compressed."""

import contextlib
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pandas.io.common import get_handle

MOST_BYTES = 2**29
_DAMAGE = (EOFError, OSError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def open_text(path: str, encoding: str) -> IO[str]:
    """The file's lines, with their own line ends."""
    size, content = os.path.getsize(path), io.BytesIO()
    try:
        with _unpacked(path) as file:
            while size <= MOST_BYTES and (piece := file.read(2**20)):
                content.write(piece)
                size = content.tell()
    except (*_DAMAGE, RuntimeError) as error:  # the last is zipfile's, for a password
        if getattr(error, "filename", None):
            raise
        raise ValueError(f"{path} cannot be unpacked: {error}") from None
    if size > MOST_BYTES:
        raise ValueError(f"{path} holds more than {MOST_BYTES >> 20} MiB, which is the limit")
    content.seek(0)
    return io.TextIOWrapper(content, encoding, newline="")


@contextlib.contextmanager
def _unpacked(path: str) -> Iterator[IO[bytes]]:
    if not path.lower().endswith(".zip"):
        # An absolute path, which pandas cannot take for a URL.
        with get_handle(Path(path).absolute(), "rb", compression="infer", is_text=False) as opened:
            yield opened.handle
        return
    # pandas would unpack all of a ZIP file at once, whatever its size.
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            raise ValueError(f"{path} must hold one file, not {len(names)}: {names!r:.200}")
        with archive.open(names[0]) as file:
            yield file

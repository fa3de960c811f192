"""Results in netCDF files."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

import xarray as xr

from jaxssp.core.files import replacing
from jaxssp.results.escaping import escaped, unescaped

FORMAT_VERSION = 1
# HDF5's own checksums leave out text and the indices of chunks, and damage there can hang it. So a
# file ends with this mark and the digest of all before the mark, which other readers pass over.
DIGEST_MARK = b"\njaxssp sha256 "
ENDING_BYTES = len(DIGEST_MARK) + hashlib.sha256().digest_size
PIECE_BYTES = 2**20


def save(results: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write results as netCDF. A file at `path` is replaced only once the new one is complete.

    Under `jax.distributed`, only process 0 writes.
    """
    if not isinstance(results, xr.Dataset):
        raise TypeError(f"results must be an xarray Dataset, not {type(results).__name__}")
    if not writes_files():
        return
    safe = escaped(results).assign_attrs(format_version=FORMAT_VERSION).drop_encoding()
    checksums = {
        name: {"fletcher32": True}
        for name, variable in safe.variables.items()
        if variable.dtype.kind in "biuf" and variable.ndim and variable.size
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with (
        # Through memory, because HDF5 does not recover cleanly from a full disk.
        safe.to_netcdf(engine="h5netcdf", encoding=checksums) as contents,
        replacing(Path(path)) as temporary,
        temporary.open("wb") as file,
    ):
        file.write(contents)
        file.write(DIGEST_MARK + hashlib.sha256(contents).digest())


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read the results that `save` wrote, whole. The file is closed afterwards."""
    with Path(path).open("rb") as file:
        if _contradicts_its_digest(file):
            raise ValueError(f"{path} is damaged: its contents do not match their checksum")
        file.seek(0)
        try:
            results = xr.load_dataset(file, engine="h5netcdf")
        except MemoryError:
            raise
        except Exception as error:  # h5py and h5netcdf raise errors of many kinds
            raise ValueError(
                f"{path} is not a netCDF file of results, or is damaged: {error}"
            ) from None
    version = results.attrs.get("format_version")
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but jaxssp did not write it")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has results format {version}, and this jaxssp reads up to {FORMAT_VERSION}: "
            "upgrade jaxssp"
        )
    return unescaped(results)


def writes_files() -> bool:
    """Whether this is the one process of a simulation that writes. Starts no back end."""
    import jax  # only here, so that reading results is quick

    return not jax.distributed.is_initialized() or jax.process_index() == 0


def _contradicts_its_digest(file: BinaryIO) -> bool:
    """A file has none if jaxssp 0.1 wrote it, or if another program has edited it."""
    length = file.seek(max(file.seek(0, os.SEEK_END) - ENDING_BYTES, 0))
    if file.read(len(DIGEST_MARK)) != DIGEST_MARK:
        return False
    expected, digest = file.read(), hashlib.sha256()
    file.seek(0)
    for start in range(0, length, PIECE_BYTES):
        digest.update(file.read(min(PIECE_BYTES, length - start)))
    return digest.digest() != expected

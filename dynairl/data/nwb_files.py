"""Open NWB files, stored as HDF5 or as Zarr."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from dynairl.data.pickles import unpickle_arrays
from dynairl.data.sheet import import_optional_module
from dynairl.errors import InputError


def is_nwb_path(path: Path) -> bool:
    return path.suffix.lower() in (".nwb", ".zarr") or (path.is_dir() and (path / ".zgroup").exists())


@contextmanager
def _restrict_zarr_pickles(path: Path) -> Iterator[None]:
    """hdmf-zarr stores references as pickles, and Zarr would run any code that they name."""
    numcodecs = import_optional_module("numcodecs", path)
    reference_class = import_optional_module("hdmf_zarr.utils", path).ZarrReference

    class RestrictedPickle(numcodecs.Pickle):
        def decode(self, buf: Any, out: Any = None) -> Any:
            decoded = unpickle_arrays(bytes(buf), {"ZarrReference": reference_class})
            if out is None:
                return decoded
            out[...] = decoded
            return out

    previous_codec = numcodecs.registry.codec_registry["pickle"]
    numcodecs.register_codec(RestrictedPickle)
    try:
        yield
    finally:
        numcodecs.register_codec(previous_codec)


@contextmanager
def open_nwb(path: Path) -> Iterator[Any]:
    """The `NWBFile` at `path`, whose data sets can be read until the context ends."""
    with ExitStack() as stack:
        if path.is_dir():
            stack.enter_context(_restrict_zarr_pickles(path))
            reader_class = import_optional_module("hdmf_zarr", path).NWBZarrIO
        else:
            reader_class = import_optional_module("pynwb", path).NWBHDF5IO
        try:
            # An absolute path can never be taken for a remote address.
            file = stack.enter_context(reader_class(str(path.absolute()), mode="r")).read()
        except MemoryError:
            raise
        except Exception as error:  # The two back ends share no base class for a damaged file.
            cause = "No such file or directory" if not path.exists() else str(error).splitlines()[0][:200]
            raise InputError(f"cannot read {path} as an NWB file: {cause}") from None
        try:
            yield file
        except pickle.UnpicklingError as error:
            raise InputError(f"cannot read {path} as an NWB file: {error}") from None

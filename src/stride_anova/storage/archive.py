"""The saved file: a NumPy .npz archive of arrays and a JSON header, with no pickle."""

import json
from os import PathLike, fsync
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stride_anova._utils.version import VERSION as RELEASE
from stride_anova.table.feature import to_python_scalar

FORMAT = "stride-anova"
VERSION = 3

Arrays = dict[str, NDArray[Any]]
Header = dict[str, Any]


def write_archive(path: str | PathLike[str], header: Header, arrays: Arrays) -> None:
    """Write atomically to `path`, to which no suffix is added."""
    header_bytes = np.frombuffer(encode_header(header), np.uint8)
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The directory {str(path.parent)!r} does not exist.")
    with TemporaryDirectory(dir=path.parent) as directory:
        temporary_path = Path(directory, "archive")
        with temporary_path.open("wb") as file:
            np.savez(file, **arrays, header=header_bytes)  # type: ignore[arg-type]
            file.flush()
            fsync(file.fileno())
        if path.is_file():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)


def read_archive(path: str | PathLike[str]) -> tuple[Header, Arrays]:
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            header_bytes = arrays.pop("header").tobytes()
            header = json.loads(header_bytes)
            check_condition(header["format"] == FORMAT and header["version"] >= 1, "unknown format")
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy raise many error types on corrupt data
            raise ValueError(f"{format_corruption_message(path)}.") from error
    return decode_header(header_bytes, str(path)), arrays


def encode_header(header: Header, version: int = VERSION) -> bytes:
    header = header | {"format": FORMAT, "version": version, "written_by": RELEASE}
    return json.dumps(header, default=_to_json_value).encode()


def decode_header(header_bytes: bytes, source: str) -> Header:
    """Parse a header. Raises ValueError, naming `source`, if its version is above VERSION."""
    header = json.loads(header_bytes)
    if header["version"] > VERSION:
        raise ValueError(
            f"{source} has format version {header['version']}, and stride-anova {RELEASE} "
            f"reads up to version {VERSION}. Upgrade stride-anova to open it."
        )
    return header


def format_corruption_message(path: str | PathLike[str]) -> str:
    return f"{path} is damaged, or is not a file that stride-anova saved"


def check_condition(condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # its state has advanced since the fit, so it could not reproduce the fit
    return list(value) if hasattr(value, "__iter__") else to_python_scalar(value)


def add_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {prefix + key: array for key, array in arrays.items()}


def select_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays whose keys start with `prefix`, without it."""
    return {key[len(prefix) :]: array for key, array in arrays.items() if key.startswith(prefix)}

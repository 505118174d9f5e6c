"""Load a model from a joblib or skops file."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def load_model(path: Path, trusted_types: Sequence[str]) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    try:
        if path.suffix.lower() == ".skops":
            return _load_skops(path, trusted_types)
        import joblib

        return joblib.load(path)
    except PermissionError:
        raise
    except Exception as error:  # unpickling invalid bytes can raise anything
        raise ValueError(
            f"{path.name} is not a joblib or skops model, or needs code that is not installed "
            f"({type(error).__name__}: {str(error)[:200]})."
        ) from error


def _load_skops(path: Path, trusted_types: Sequence[str]) -> Any:
    import skops.io

    if untrusted := sorted(set(skops.io.get_untrusted_types(file=path)) - set(trusted_types)):
        options = shlex.join(word for name in untrusted for word in ("--trust", name))
        raise PermissionError(
            f"{path.name} needs types that skops does not trust. If you trust them, add {options}"
        )
    return skops.io.load(path, trusted=list(trusted_types))

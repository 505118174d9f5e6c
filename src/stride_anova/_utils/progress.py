"""Progress bars for long computations."""

from typing import Any


def create_progress_bar(
    total: int | None, description: str, unit: str, progress: bool | str
) -> Any:
    """Create a tqdm bar. With "auto", it appears after two seconds, in a terminal or notebook."""
    from tqdm.auto import tqdm

    options = {"delay": 2, "disable": None} if progress == "auto" else {"disable": not progress}
    return tqdm(total=total, desc=description, unit=unit, leave=False, **options)

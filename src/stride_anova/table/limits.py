"""Size limits of a table."""

MAX_ROWS = 100_000_000
MAX_FEATURES = 5_000
MAX_SPARSE_ELEMENTS = 100_000_000
# A column may have any number of categories, but per-category work covers at most this many.
MAX_COMMON_CATEGORIES = 1_024


def check_limit(count: int, limit: int, noun: str, advice: str) -> None:
    if count > limit:
        raise ValueError(f"X has {count:,} {noun}, and the limit is {limit:,}. {advice}")

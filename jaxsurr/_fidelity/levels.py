"""Dividing rows among the levels of a structure that has several."""

from .._data.settings import require_integer


def require_split(num_high_fidel: int | None) -> None:
    if num_high_fidel is not None:
        require_integer("num_high_fidel", num_high_fidel, 1)


def high_rows(num_high_fidel: int, rows: int) -> int:
    if not 0 < num_high_fidel < rows:
        raise ValueError(
            f"`num_high_fidel` is {num_high_fidel} of {rows} rows, but must leave at least one "
            "sample at each level."
        )
    return int(num_high_fidel)


def require_consistent(num_high_fidel: int | None, sizes: list[int]) -> None:
    """Checks a structure against levels of these sizes, the highest fidelity first."""
    if len(sizes) < 2:
        raise ValueError(
            "The structure has more levels than the data. List each cheaper level, cheapest "
            "first: low=[(x_low, y_low), (x_mid, y_mid)]."
        )
    if num_high_fidel not in (None, sizes[0]):
        raise ValueError(
            f"`num_high_fidel` is {num_high_fidel}, but with `low=` that level has {sizes[0]} "
            "rows. Leave `num_high_fidel` out."
        )

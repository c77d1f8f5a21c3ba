"""Matching values by the labels that pandas and Polars put on them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Names: TypeAlias = tuple[str, ...] | None


def is_series(data: Any) -> bool:
    """Whether `data` is a pandas series. Polars' have no index."""
    return hasattr(data, "iloc") and not hasattr(data, "columns")


def has_labels(data: Any) -> bool:
    return is_series(data) or isinstance(data, Mapping)


def is_table(data: Any) -> bool:
    """Whether `data` is a frame, or a dict of columns."""
    return hasattr(data, "columns") or isinstance(data, Mapping)


def column_names(data: Any) -> Names:
    """The names of the columns of a frame or a dict, or those on a list of its rows."""
    if isinstance(data, Mapping):
        return index_names(data)
    if isinstance(data, list | tuple):
        first = index_names(data[0]) if data else None
        alike = first and all(set(index_names(row) or first) == set(first) for row in data)
        return first if alike else None
    return tuple(map(str, data.columns)) if hasattr(data, "columns") else None


def index_names(data: Any) -> Names:
    """A dict's keys, or a series' labels unless they are pandas' default: 0, 1, 2 and so on."""
    if isinstance(data, Mapping):
        return tuple(map(str, data))
    if not is_series(data) or list(data.index) == list(range(len(data))):
        return None
    return tuple(map(str, data.index))


def is_labelled_row(data: Any, names: tuple[str, ...]) -> bool:
    """Whether `data` has a value for each of some columns, as `frame.iloc[0]` does."""
    if not is_series(data) or len(data) == 0:
        return False
    if len(names) == 1:
        # It could as well be that one column, whose rows are numbered.
        return names[0] in data.index and all(isinstance(name, str) for name in data.index)
    return index_names(data) is not None or set(names) <= set(map(str, data.index))


def positions(labels: Any, names: Names, label: str) -> list[int]:
    """Where each of `names` stands among `labels`; with no names, every position."""
    texts = list(map(str, labels))
    counts, places = Counter(texts), {text: place for place, text in enumerate(texts)}
    for name in names or texts:
        if name not in places:
            raise ValueError(f"{label} lacks the column {name!r}; it has {texts[:100]}.")
        if counts[name] > 1:
            raise ValueError(f"{label} has more than one column {name!r}. Rename one.")
    return [places[name] for name in names or texts]


def shared_names(lb: Any, ub: Any) -> Names:
    """The order in which to read two bounds, if both have labels: that of `lb`."""
    if not (has_labels(lb) and has_labels(ub)):
        return None
    lower, upper = index_names(lb), index_names(ub)
    if lower and upper and set(lower) & set(upper) and sorted(lower) != sorted(upper):
        raise ValueError(f"`lb` and `ub` must have the same labels, but have {lower} and {upper}.")
    names = tuple(map(str, lb.keys()))
    return names if sorted(names) == sorted(map(str, ub.keys())) else None


def require_aligned(columns: dict[str, Any], label: str) -> None:
    """Raises if pandas objects share labels for their rows, but in different orders."""
    parts = {}
    for name, data in columns.items():
        is_dict = isinstance(data, Mapping)
        parts |= {f"{name}[{key!r}]": c for key, c in data.items()} if is_dict else {name: data}
    indexes = [(name, data.index) for name, data in parts.items() if hasattr(data, "iloc")]
    for place, (second, other) in enumerate(indexes):
        for first, index in indexes[:place]:
            if _are_shuffled(index, other):
                raise ValueError(
                    f"{label}{first} and {second} have index labels in different orders, "
                    f"so their rows may not belong together. To pair them by label, give "
                    f"{second}.loc[{first}.index]; by position, {second}.to_numpy()."
                )


def _are_shuffled(index: Any, other: Any) -> bool:
    if index.equals(other):
        return False
    shared, others = index[index.isin(other)], other[other.isin(index)]
    # Rows that were numbered afresh share some labels with any others by chance.
    renumbered = any(np.array_equal(each, np.arange(len(each))) for each in (index, other))
    return (
        not shared.equals(others)
        and len(shared) > 1
        and (len(shared) == len(index) or not renumbered)
    )


class Labelled(np.ndarray):
    """A setting that was given as a series. `fit` puts it in the order of the columns."""

    names: Names = None

    def __reduce__(self) -> tuple[Any, ...]:
        return with_labels, (np.asarray(self), self.names)

    def __deepcopy__(self, memo: Any) -> np.ndarray:
        return with_labels(np.array(self), self.names)


def with_labels(values: np.ndarray, names: Names) -> np.ndarray:
    if names is None:
        return values
    labelled = values.view(Labelled)
    labelled.names = names
    return labelled


def in_column_order(setting: Any, inputs: Names, outputs: Names) -> Any:
    """A labelled setting in the order of the inputs or outputs that it names."""
    if not isinstance(setting, Labelled):
        return setting
    labels, values = setting.names, np.asarray(setting)
    for names in inputs, outputs:
        if labels and names and set(names) <= set(labels):
            return values[positions(labels, names, "A structure's setting")]
    is_numbered = labels == tuple(map(str, range(len(values))))
    if labels and not is_numbered and (known := set(labels) & {*(inputs or ()), *(outputs or ())}):
        raise ValueError(
            f"A structure's setting has the labels {labels}: {sorted(known)} are columns, but it "
            f"must cover all of the inputs {inputs} or of the outputs {outputs}."
        )
    return values

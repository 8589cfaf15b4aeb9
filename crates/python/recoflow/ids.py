"""Ids are text in recoflow. Here they go there, and come back as the type that they were given in."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from .errors import SettingsError

Id: TypeAlias = str | int | float | np.generic
TEXT = "str"


def spell(id: object) -> str:
    if isinstance(id, str):
        return id
    if isinstance(id, (int, np.integer, Integral)):
        return str(id)
    if isinstance(id, (float, np.floating)):
        return np.format_float_positional(float(id), trim="-")
    if id is None or isinstance(id, Iterable):
        raise TypeError(f"expected one id, not {type(id).__name__}")
    return str(id)


def spell_all(ids: Any) -> list[str]:
    """Takes any sequence, or a column of NumPy, pandas, Polars or Arrow."""
    if isinstance(ids, str | bytes):
        raise TypeError("expected several ids, not a string")
    return [spell(id) for id in (ids.to_pylist() if hasattr(ids, "to_pylist") else ids)]


def restore(texts: list[str], kind: str) -> NDArray[Any]:
    """`kind` is TEXT, or the name of a NumPy type of number."""
    if kind == TEXT:
        return np.array(texts, dtype=object)
    return np.fromiter(map(float if kind.startswith("float") else int, texts), kind, len(texts))


def is_whole(text: str) -> bool:
    """Whether it is the one spelling of a 64-bit integer, which "007" is not."""
    return text.removeprefix("-").isdecimal() and str(int(text)) == text and -(2**63) <= int(text) < 2**63


class Side:
    """A model's users or items. `size` is that of the matrix whose rows or columns they are, if any."""

    def __init__(self, model: _native.Model, name: Literal["user", "item"], kind: str, size: int | None = None) -> None:
        self.model, self.name, self.kind, self.size = model, name, kind, size

    def as_integers(self) -> "Side":
        if not all(map(is_whole, self.model.ids(self.name))):
            raise SettingsError(f"the model's {self.name} ids are not all 64-bit integers")
        return Side(self.model, self.name, "int64")

    @cached_property
    def by_row(self) -> NDArray[Any]:
        """The id of each of the model's rows."""
        return read_only(restore(self.model.ids(self.name), self.kind))

    @cached_property
    def ids(self) -> NDArray[Any]:
        if self.kind == TEXT:
            return self.by_row
        return read_only(np.sort(self.by_row) if self.size is None else np.arange(self.size))

    @cached_property
    def factors(self) -> NDArray[np.float32]:
        view = self.model.factors(self.name)
        if self.kind == TEXT:
            return view
        # Whoever numbers their users expects row 7 to be user 7's, which is worth a copy.
        ordered = np.zeros((len(self.ids), view.shape[1]), np.float32)
        ordered[np.searchsorted(self.ids, self.by_row)] = view
        return read_only(ordered)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array

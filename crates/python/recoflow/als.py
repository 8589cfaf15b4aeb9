"""The model: training it, and asking it for lists, scores and reasons."""

import contextlib
import json
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native, tables
from .arguments import Path, decode, encode, optional_path
from .errors import Error, SettingsError
from .ids import TEXT, Id, Side, restore, spell, spell_all
from .tables import Report

if TYPE_CHECKING:
    import pyarrow as pa

# Ids, best first, and their scores.
Ranked: TypeAlias = tuple[NDArray[Any], NDArray[np.float32]]
Ids: TypeAlias = Iterable[Id] | None


class _Fitted(NamedTuple):
    model: _native.Model
    users: Side
    items: Side


class ALS:
    """Alternating least squares. The settings are those of `recoflow train`; None takes the objective's default."""

    def __init__(
        self,
        rank: int | None = None,
        *,
        objective: Literal["implicit", "spark-implicit", "spark-explicit", "ials"] | None = None,
        solver: Literal["cg", "exact", "nonnegative"] | None = None,
        iterations: int | None = None,
        regularization: float | None = None,
        alpha: float | None = None,
        unobserved_weight: float | None = None,
        cg_steps: int | None = None,
        seed: int | None = None,
        threads: int | None = None,
    ) -> None:
        names = {"objective": objective, "solver": solver}
        counts = {"rank": rank, "iterations": iterations, "cg_steps": cg_steps, "seed": seed}
        weights = {"regularization": regularization, "alpha": alpha, "unobserved_weight": unobserved_weight}
        self._given = {name: value for name, value in (names | counts | weights).items() if value is not None}
        self._threads = threads
        self._fitted: _Fitted | None = None
        self.report: Report = {}
        """What the last `fit` did, as `recoflow train --json` prints it."""
        self._job()

    def __repr__(self) -> str:
        return f"ALS({', '.join(f'{name}={value!r}' for name, value in self._given.items())})"

    def fit(
        self, data: Any, *, columns: Mapping[str, Any] | None = None, loss: bool = False, warm_start: Path | None = None
    ) -> Self:
        """Trains on ratings: a sparse matrix of users by items, a data frame, or the path of a table.

        `columns` names the `user`, `item` and `rating` columns, where their usual names do not give them away.
        `loss` adds each iteration's loss to the report. `warm_start` is the folder of an earlier model.
        """
        job, start = self._job(columns), optional_path(warm_start)
        if tables.is_sparse(data):
            model, report = job.fit(tables.matrix(data), loss, start)
            self.report = decode(report)
            users, items = map(int, data.shape)
            self._fitted = _Fitted(model, Side(model, "user", "int64", users), Side(model, "item", "int64", items))
            return self
        table = None if isinstance(data, str | os.PathLike) else tables.arrow(data)
        model, report = job.fit(os.fspath(data) if table is None else tables.shared(table), loss, start)
        self.report = decode(report)
        for rule, count in self.report["rating"]["rows"]["dropped"].items():
            warnings.warn(f"rows left out ({rule}): {count:,}", stacklevel=2)
        user_kind, item_kind = (tables.id_kind(table, self.report, role, columns) for role in ("user", "item"))
        self._fitted = _Fitted(model, Side(model, "user", user_kind), Side(model, "item", item_kind))
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """What the model was trained with, defaults included."""
        return dict(json.loads(self._state.model.settings()))

    @property
    def user_ids(self) -> NDArray[Any]:
        """The user of each row of `user_factors`. Numbers come in rising order."""
        return self._state.users.ids

    @property
    def item_ids(self) -> NDArray[Any]:
        """The item of each row of `item_factors`. Numbers come in rising order."""
        return self._state.items.ids

    @property
    def user_factors(self) -> NDArray[np.float32]:
        """Read-only. After fitting a matrix, row `u` belongs to its row `u`."""
        return self._state.users.factors

    @property
    def item_factors(self) -> NDArray[np.float32]:
        """Read-only. After fitting a matrix, row `i` belongs to its column `i`."""
        return self._state.items.factors

    def recommend(self, user: Id, top: int = 10, *, allow: Ids = None, deny: Ids = None) -> Ranked:
        """The best items that a user has not seen, and their scores. Only `allow` is listed, and never `deny`."""
        model, _, items = self._state
        rows, scores = model.recommend(spell(user), _wish(top, allow, deny))
        return items.by_row.take(rows), scores

    def recommend_from(
        self, history: Mapping[Any, float] | Iterable[Id], top: int = 10, *, allow: Ids = None, deny: Ids = None
    ) -> Ranked:
        """The same for anyone, given their rating of each item, or a list of items in which each entry counts 1."""
        model, _, items = self._state
        ratings = history if isinstance(history, Mapping) else Counter(spell_all(history))
        spelled = [(spell(item), rating) for item, rating in ratings.items()]
        rows, scores = model.recommend_from(spelled, _wish(top, allow, deny))
        return items.by_row.take(rows), scores

    def recommend_all(self, top: int = 10, *, users: Ids = None, allow: Ids = None, deny: Ids = None) -> "pa.Table":
        """The lists of all users, or of those given, as a table of `user`, `rank`, `item` and `score`."""
        import pyarrow as pa

        state, asked = self._state, None if users is None else spell_all(users)
        known, offsets, (rows, scores) = state.model.recommend_all(asked, _wish(top, allow, deny))
        if asked is not None and len(known) < len(asked):
            warnings.warn(f"the model does not know {len(asked) - len(known):,} of the users asked for", stacklevel=2)
        lengths = np.diff(offsets)
        user = tables.column(state.users.by_row, np.repeat(known, lengths))
        rank = (np.arange(1, len(rows) + 1) - np.repeat(offsets[:-1], lengths)).astype(np.int32)
        return pa.table({"user": user, "rank": rank, "item": tables.column(state.items.by_row, rows), "score": scores})

    def similar_items(self, item: Id, top: int = 10, *, allow: Ids = None, deny: Ids = None) -> Ranked:
        """The nearest other items, and their cosines."""
        model, _, items = self._state
        rows, scores = model.similar("item", spell(item), _wish(top, allow, deny))
        return items.by_row.take(rows), scores

    def similar_users(self, user: Id, top: int = 10, *, allow: Ids = None, deny: Ids = None) -> Ranked:
        """The nearest other users, and their cosines."""
        model, users, _ = self._state
        rows, scores = model.similar("user", spell(user), _wish(top, allow, deny))
        return users.by_row.take(rows), scores

    def score(self, users: Iterable[Id], items: Iterable[Id]) -> NDArray[np.float32]:
        """The score of each pair, or NaN where the model does not know the user or the item."""
        spelled = spell_all(users), spell_all(items)
        if len(spelled[0]) != len(spelled[1]):
            raise SettingsError(f"there are {len(spelled[0]):,} users and {len(spelled[1]):,} items, which do not pair")
        return self._state.model.score(*spelled)

    def explain(self, user: Id, item: Id) -> Report:
        """The `score`, and the `contributions` of the user's past items that add up to it, largest first."""
        model, _, items = self._state
        found = json.loads(model.explain(spell(user), spell(item)))
        parts = found["contributions"]
        past = restore([part.pop("id") for part in parts], items.kind).tolist()
        contributions = [{"item": id, **part} for id, part in zip(past, parts, strict=True)]
        return {
            "user": user,
            "item": item,
            "score": found["score"],
            "seen": found["seen"],
            "contributions": contributions,
        }

    def save(self, folder: Path) -> None:
        """Writes the model folder that the command line uses, on disk or under `s3://`."""
        model, *sides = self._state
        model.save(os.fspath(folder), encode({side.name: {"kind": side.kind, "size": side.size} for side in sides}))

    @classmethod
    def load(cls, folder: Path, *, integer_ids: bool = False, threads: int | None = None) -> Self:
        """Reads a model folder. The ids of one that the command line wrote are text, unless `integer_ids`."""
        model, encoded = cls(threads=threads)._job().load(os.fspath(folder))
        notes = json.loads(encoded) or {}
        users, items = (Side(model, name, **notes.get(name, {"kind": TEXT})) for name in _SIDES)
        if integer_ids:
            users, items = (side.as_integers() if side.kind == TEXT else side for side in (users, items))
        loaded = cls(**json.loads(model.settings()), threads=threads)
        loaded._fitted = _Fitted(model, users, items)
        return loaded

    def import_spark(self, folder: Path, ratings: Any = None) -> Self:
        """Takes the factors that Spark's `ALSModel.save` wrote. This object's settings say how they were trained.

        Spark does not keep the `ratings`, a data frame or a path. Lists need them to leave out seen items.
        """
        import pyarrow.parquet as pq

        with tempfile.TemporaryDirectory() as scratch:
            if ratings is not None and not isinstance(ratings, str | os.PathLike):
                pq.write_table(tables.arrow(ratings), f"{scratch}/ratings.parquet")
                ratings = f"{scratch}/ratings.parquet"
            self.report = decode(
                self._job().import_spark(os.fspath(folder), optional_path(ratings), f"{scratch}/model")
            )
            model, _ = self._job().load(f"{scratch}/model")
        sides = [Side(model, name, TEXT) for name in _SIDES]
        for i, side in enumerate(sides):
            # Spark's own ids are numbers, but a folder from `export_spark` may bring others.
            with contextlib.suppress(SettingsError):
                sides[i] = side.as_integers()
        self._fitted = _Fitted(model, *sides)
        return self

    def export_spark(self, folder: Path) -> None:
        """Writes a folder that Spark's `ALSModel.load` opens."""
        with tempfile.TemporaryDirectory() as scratch:
            self.save(f"{scratch}/model")
            decode(self._job().export_spark(f"{scratch}/model", os.fspath(folder)))

    @property
    def _state(self) -> _Fitted:
        if self._fitted is None:
            raise Error("the model is not trained yet: call `fit`, or use `ALS.load`")
        return self._fitted

    def _job(self, columns: Mapping[str, Any] | None = None) -> _native.Job:
        return _native.Job(encode({"model": self._given, "threads": self._threads, "table": {"columns": columns}}))


_SIDES: tuple[Literal["user"], Literal["item"]] = ("user", "item")


def _wish(top: int, allow: Ids, deny: Ids) -> tuple[int, list[str] | None, list[str]]:
    return top, None if allow is None else spell_all(allow), [] if deny is None else spell_all(deny)

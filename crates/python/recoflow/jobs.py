"""The commands that work on a log or a store. Each takes the keys of the settings file as keywords."""

import datetime as dt
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _native, tables
from .arguments import Path, decode, encode, moment, optional_path
from .errors import GateError, SettingsError
from .ids import Id, restore, spell
from .tables import Report

if TYPE_CHECKING:
    import pyarrow as pa

# As on the command line, these beat the file.
_VARIABLES: dict[str, tuple[str | None, str, Any]] = {
    "RECOFLOW_DIR": (None, "dir", str),
    "RECOFLOW_THREADS": (None, "threads", int),
    "RECOFLOW_AS_OF": (None, "as_of", str),
    "RECOFLOW_CONFIG": (None, "config", str),
    "RECOFLOW_STORE": ("store", "url", str),
    "RECOFLOW_PREFIX": ("store", "prefix", str),
    "RECOFLOW_RANKING": ("ranking", "method", str),
    "RECOFLOW_WEBHOOK": ("schedule", "webhook", str),
    "RECOFLOW_TOP": ("lists", "top", int),
    "RECOFLOW_MEMORY": ("cluster", "memory", str),
    "RECOFLOW_WORKERS": ("cluster", "workers", lambda text: text.replace(",", " ").split()),
}


def rate(events: Any = None, **settings: Any) -> "pa.Table":
    """A log's ratings, as a table of `user`, `item` and `rating`.

    `events` is a data frame or one or more paths; by default, the log in the settings file.
    The table's metadata holds the report as JSON, under `report`.
    """
    import pyarrow as pa

    job, paths, table = _job(events, settings)
    users, items, offsets, columns, values, encoded = job.rate(paths)
    report = decode(encoded)
    given = settings.get("columns") or (
        settings["log"].get("columns") if isinstance(settings.get("log"), dict) else None
    )
    user_kind, item_kind = (tables.id_kind(table, report, role, given) for role in ("user", "item"))
    user = tables.column(restore(users, user_kind), np.repeat(np.arange(len(users)), np.diff(offsets)))
    item = tables.column(restore(items, item_kind), columns)
    return pa.table({"user": user, "item": item, "rating": values}, metadata={"report": encoded})


def evaluate(
    events: Any = None,
    *,
    split: Literal["time", "last"] = "time",
    holdout: float = 0.1,
    cut: str | dt.date | None = None,
    test: Path | None = None,
    top: int = 10,
    min_rating: float | None = None,
    **settings: Any,
) -> Report:
    """Trains on part of a log, and scores the lists on the rest, beside baselines."""
    if split not in ("time", "last"):
        raise SettingsError(f'`split` must be "time" or "last", not {split!r}')
    job, paths, _ = _job(events, settings)
    last = split == "last"
    return decode(job.evaluate(paths, last, holdout, moment(cut), optional_path(test), max(top, 0), min_rating))


def run(
    events: Any = None, *, top: int | None = None, out: Path | None = None, force: bool = False, **settings: Any
) -> Report:
    """The whole job, from a log to published lists. `out` also gets the users' lists; `force` skips the gate."""
    if top is not None:
        settings["lists"] = {**(settings.get("lists") or {}), "top": top}
    job, paths, _ = _job(events, settings)
    encoded, refusal = job.run(paths, optional_path(out), force)
    report = decode(encoded)
    if refusal is not None:
        raise GateError(refusal, report)
    return report


def show(user: Id, **settings: Any) -> Report:
    """The published list that a user is served. The store holds ids as text."""
    return decode(_job(None, settings)[0].show(spell(user)))


def status(**settings: Any) -> Report:
    """The store's live generation."""
    return decode(_job(None, settings)[0].status())


def generate(
    out: Path, *, users: int = 10_000, items: int = 2_000, events: int = 500_000, days: int = 90, seed: int = 0
) -> Report:
    """Writes a seeded shop into a folder: `events.csv`, `items.csv` and `users.csv`."""
    return decode(_native.Job("{}").generate(os.fspath(out), (users, items, events, days), seed))


def _job(events: Any, keywords: Mapping[str, Any]) -> tuple[_native.Job, list[str], "pa.Table | None"]:
    settings = {key: value for key, value in keywords.items() if value is not None}
    if isinstance(settings.get("store"), str):
        settings["store"] = {"url": settings["store"]}
    for name in ("items", "users"):
        if isinstance(settings.get(name), str | os.PathLike):
            settings[name] = {"paths": [settings[name]]}
    if "columns" in settings:
        settings["log"] = {**settings.get("log", {}), "columns": settings.pop("columns")}
    for variable, (section, key, parse) in _VARIABLES.items():
        if text := os.environ.get(variable):
            if section is None:
                settings.setdefault(key, parse(text))
            else:
                settings[section] = {key: parse(text), **settings.get(section, {})}

    # Paths in the file are relative to it, and these to the working folder.
    for name in settings.keys() & {"log", "items", "users"}:
        settings[name] = _anchored(settings[name])
    if "dir" in settings:
        settings["dir"] = os.path.abspath(settings["dir"])

    paths, table = [], None
    if isinstance(events, str | os.PathLike):
        paths = [os.fspath(events)]
    elif isinstance(events, list | tuple):
        paths = [os.fspath(path) for path in events]
        if not paths:
            raise SettingsError("the list of logs is empty")
    elif events is not None:
        table = tables.arrow(events)
    config, as_of = settings.pop("config", None), moment(settings.pop("as_of", None))
    log = None if table is None else tables.shared(table)
    return _native.Job.configured(config, encode(settings), as_of, log), paths, table


def _anchored(source: Any) -> Any:
    if isinstance(source, list | tuple):
        return [_anchored(one) for one in source]
    if not isinstance(source, Mapping) or not isinstance(source.get("paths"), list | tuple):
        return source
    paths = [os.fspath(path) for path in source["paths"]]
    return {**source, "paths": [path if "://" in path else os.path.abspath(path) for path in paths]}

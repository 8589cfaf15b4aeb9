"""Keyword arguments as settings, and reports as dicts and warnings."""

import datetime as dt
import json
import os
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .errors import SettingsError
from .tables import Report

Path: TypeAlias = str | os.PathLike[str]


def encode(settings: Mapping[str, Any]) -> str:
    """None stands for "not given"."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): plain(inner) for key, inner in value.items() if inner is not None}
        if isinstance(value, list | tuple):
            return [plain(inner) for inner in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.item() if isinstance(value, np.generic) else value

    try:
        return json.dumps(plain(settings), allow_nan=False)
    except ValueError:
        raise SettingsError("a setting is not a finite number") from None


def optional_path(path: Path | None) -> str | None:
    return None if path is None else os.fspath(path)


def moment(time: str | dt.date | None) -> str | None:
    return time.isoformat() if isinstance(time, dt.date) else time


def decode(report: str) -> Report:
    """Raises the report's warnings at the line that called the public function."""
    decoded: Report = json.loads(report)
    for warning in decoded.get("warnings", ()):
        warnings.warn(warning, stacklevel=3)
    return decoded

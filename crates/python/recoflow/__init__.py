"""Behaviour logs in, top-N recommendations out."""

from ._native import VERSION as __version__
from .als import ALS
from .errors import Error, GateError, SettingsError
from .jobs import evaluate, generate, rate, run, show, status

__all__ = [
    "ALS",
    "Error",
    "GateError",
    "SettingsError",
    "__version__",
    "evaluate",
    "generate",
    "rate",
    "run",
    "show",
    "status",
]

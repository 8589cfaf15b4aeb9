"""The exceptions, by what a caller should do about them."""

from typing import Any


class Error(Exception):
    """The job failed, and left no partial output."""


class SettingsError(Error, ValueError):
    """An argument or a setting must change, or the data is ambiguous without one."""


class GateError(Error):
    """The quality gate, or a pause, kept a run's lists from being published. The earlier ones are still live."""

    def __init__(self, reason: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.report = report or {}

"""The exceptions, by what a caller should do about them."""


class Error(Exception):
    """The job failed, and left no partial output."""


class SettingsError(Error, ValueError):
    """An argument or a setting must change, or the data is ambiguous without one."""

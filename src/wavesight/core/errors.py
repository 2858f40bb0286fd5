"""Errors that a user can act on. Each message is one line that names the cause and the remedy."""


class WavesightError(Exception):
    """Base class of every error that wavesight raises deliberately; the message is one line."""


class InputError(WavesightError, ValueError):
    """A file, array or setting is empty, corrupt, of an unknown format, ambiguous or over a limit."""


class ModelError(WavesightError):
    """A model directory is missing, corrupt, for another task, or from a later release."""

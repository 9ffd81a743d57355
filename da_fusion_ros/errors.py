"""Errors whose message is meant for the user: one line that names the cause."""


class DaFusionError(Exception):
    """Base of every error that the command line and the node report without a traceback."""


class InputError(DaFusionError, ValueError):
    """An image, a calibration, a file or a setting is invalid."""


class CheckpointError(DaFusionError):
    """Weights are missing or corrupt, or come from a newer release."""


class TransformError(DaFusionError):
    """A TF lookup failed."""


class DisconnectedFramesError(TransformError):
    """TF does not connect the two frames at any time."""


class InputWarning(UserWarning):
    """An input is usable but probably wrong."""

"""The package's exception types."""


class StdnetError(ValueError):
    """An invalid input, model or setting. The message names the cause."""


class BackendUnavailable(StdnetError):
    """The library or hardware that a backend needs is missing."""


class GpuError(StdnetError):
    """A CUDA or TensorRT call failed."""


def format_error(error: BaseException) -> str:
    """Returns the message of `error` as one line, or its type name if the message is empty."""
    return " ".join(str(error).split()) or type(error).__name__

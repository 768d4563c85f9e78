"""onnxruntime's exceptions. Each is an `ampc.Error` too, and has ampc's words."""

from .._errors import Error


class Fail(Error):
    """Any failure that has no class of its own."""


class InvalidArgument(Error):
    """A feed or an output's name does not fit the model."""


class NoSuchFile(Error):
    """The model's file is missing."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


class InvalidGraph(Error):
    """The model breaks ONNX's rules."""


class NotImplemented(Error):
    """The model or the call needs something that ampc lacks."""


class RuntimeException(Error):
    """A node failed."""


class EPFail(Error):
    """Never raised, like the next three; programs name them in `except`."""


class EngineError(Error):
    pass


class ModelLoaded(Error):
    pass


class NoModel(Error):
    pass


# For these onnxruntime picks one of several classes, by the operator or the check that failed. So
# each is all of them, and is caught whichever a program has learnt to expect.


class LoadError(InvalidProtobuf, InvalidGraph, InvalidArgument, Fail):
    """The model cannot be read."""


class PrepareError(NotImplemented, InvalidGraph, Fail):
    """The model cannot be prepared to run."""


class RunError(InvalidArgument, RuntimeException, Fail):
    """The feeds fit the model's inputs, but the run failed."""

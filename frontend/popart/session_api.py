"""The names of `ipuc.popart` that compile and run a model."""

from .dataflow import AnchorReturnType, DataFlow
from .devices import DeviceInfo, DeviceManager
from .optimizers import SGD, Adam, ClipNormSettings, ConstSGD, Optimizer, OptimizerValue
from .options import SessionOptions
from .patterns import Patterns
from .session import InferenceSession, InputShapeInfo, Session, TrainingSession
from .stepio import PyStepIO, PyStepIOCallback, PyWeightsIO

__all__ = [
    "SGD",
    "Adam",
    "AnchorReturnType",
    "ClipNormSettings",
    "ConstSGD",
    "DataFlow",
    "DeviceInfo",
    "DeviceManager",
    "InferenceSession",
    "InputShapeInfo",
    "Optimizer",
    "OptimizerValue",
    "Patterns",
    "PyStepIO",
    "PyStepIOCallback",
    "PyWeightsIO",
    "Session",
    "SessionOptions",
    "TrainingSession",
]

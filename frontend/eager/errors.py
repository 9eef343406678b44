"""The refusals of eager execution that TensorFlow gives a type of their own."""

from ...errors import Error, InvalidInputError


class InvalidArgumentError(InvalidInputError):
    """An op has no device to run on, or an operand lies on the wrong one."""


class ContextError(Error, RuntimeError):
    """A context was used in an order that it does not allow."""


class ConversionError(InvalidInputError, TypeError):
    """A tensor cannot stand for the Python value that was asked of it."""


class PlacementWarning(UserWarning):
    """An operand was copied between devices under the policy `warn`."""


class UnknownDeviceError(InvalidArgumentError, RuntimeError):
    """A tensor was copied to a device that the context lacks."""

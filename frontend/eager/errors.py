"""The errors and warnings of eager execution, with the base classes that TensorFlow's have."""

from ...errors import Error, InvalidInputError


class InvalidArgumentError(InvalidInputError):
    """An op has no device to run on, or an operand lies on the wrong one."""


class ContextError(Error, RuntimeError):
    """A context was used in an order that it does not allow."""


class ConversionError(InvalidInputError, TypeError):
    """A tensor cannot be converted to the Python value that was asked for."""


class PlacementWarning(UserWarning):
    """An operand was copied between devices under the policy `warn`."""


class UnknownDeviceError(InvalidArgumentError, RuntimeError):
    """A tensor was copied to a device that the context lacks."""

"""The classes through which a script passes arrays to a session, and gets them back."""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from ...target.dtypes import Array
from .errors import popart_exception


def _by_reference(owner: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the arrays without copying them, after checking that each is contiguous."""
    held: dict[str, Array] = {}
    for name, value in arrays.items():
        held[name] = np.asarray(value)
        if not held[name].flags.c_contiguous:
            raise popart_exception(
                f"{owner} is unable to use the numpy array for tensor {name!r} as it is not "
                "c-contiguous; pass it through numpy.ascontiguousarray"
            )
    return held


class PyStepIO:
    """The input and anchor arrays of a session step. They are not copied, so later edits count."""

    def __init__(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        self.inputs = _by_reference("PyStepIO", inputs)
        for name, array in outputs.items():
            if not isinstance(cast(object, array), np.ndarray):
                raise popart_exception(f"PyStepIO needs a numpy array to fill for {name!r}")
        self.outputs = _by_reference("PyStepIO", outputs)
        self.checks_sizes = True

    def enableRuntimeAsserts(self, enable: bool, /) -> None:
        """Sets whether an input must hold exactly as many batches as a session step takes."""
        self.checks_sizes = enable


class PyStepIOCallback:
    """Functions that give each batch's inputs, and an array for each returned anchor."""

    def __init__(
        self,
        input_callback: Callable[[str, bool], Array | None],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Array],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        self.input, self.input_complete = input_callback, input_complete_callback
        self.output, self.output_complete = output_callback, output_complete_callback
        if not all(callable(cast(object, function)) for function in vars(self).values()):
            raise TypeError("PyStepIOCallback takes four functions")


class PyWeightsIO:
    """Arrays to read weights into, or to write them from. They are not copied."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = _by_reference("PyWeightsIO", weights)

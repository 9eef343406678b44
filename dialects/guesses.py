"""Lets a model without weights compile as it would with trained ones, so that it can report.

Passes decide by the weights' values, for example whether a scale may be folded into them. So each
tensor without data answers with random numbers of a typical size. What is computed from those is
false, and so the module is marked, and never runs.
"""

from collections.abc import Hashable

import numpy as np
from xdsl.dialects.builtin import ModuleOp, UnitAttr

from ..errors import InvalidInputError
from ..target.dtypes import INT32, INT64, Array, finite_range, kind
from .blobs import Absent, Blob, Part
from .dense import INLINE_ELEMENTS, Dense
from .entries import entries_of
from .onnx import ResizeOp
from .weight_store import replace_constants

NO_WEIGHTS = "ipu.no_weights"
"""A module's attribute: some of its constants have no data, and others may come from guesses."""
_DISTINCT_ELEMENTS = 65521
"""A guess repeats after so many elements. The number is prime, so that its rows differ."""


class _Guess(Absent):
    """Floats are about 0.02 in size, but those of a vector, perhaps a variance, are about 1.

    Codes of a byte or less span their type. Other integers may be indices, so they are 0 or 1.
    """

    def __init__(self, absent: Absent, seed: int) -> None:
        super().__init__(absent.spec, absent.name)
        self._absent, self._seed = absent, seed

    @property
    def _settings(self) -> Hashable:
        return self._absent  # so that two modules of one model share their weights

    def _compute(self, part: Part) -> Array:
        shape = [cut.stop - cut.start for cut in part]
        random = np.random.default_rng(self._seed).random(min(self.size, _DISTINCT_ELEMENTS), "f")
        if kind(self.dtype) == "f":
            is_vector = self.size == max(self.shape)
            values = random + 0.5 if is_vector else (random - 0.5) * 0.07
        else:
            low, high = finite_range(self.dtype) if self.dtype.itemsize == 1 else (0, 1)
            values = np.floor(random * (int(high) + 1 - low)) + low
        return np.resize(values.astype(self.dtype), shape)


def guess_weights(module: ModuleOp) -> None:
    """Gives a guess to each tensor without data, unless the program's form may depend on it.

    That holds for a scalar, such as an exponent, for a few wide integers, such as a shape, and for
    the scales of a `Resize`. A pass that reads one of those raises.
    """
    settings = (
        x.owner for op in module.walk() if isinstance(op, ResizeOp) for x in op.operands[1:]
    )
    scales = {x.data for op in settings if isinstance(x := getattr(op, "value", None), Dense)}
    guesses: dict[Blob, Dense] = {}

    def guessed(dense: Dense) -> Dense:
        if (blob := dense.data).has_data:
            return dense
        module.attributes[NO_WEIGHTS] = UnitAttr()
        is_shape = blob.dtype in (INT32, INT64) and blob.size <= INLINE_ELEMENTS
        if not isinstance(blob, Absent) or not blob.shape or is_shape or blob in scales:
            return dense
        return guesses.setdefault(blob, Dense(_Guess(blob, len(guesses))))

    replace_constants(module, guessed)


def has_weights(module: ModuleOp) -> bool:
    """Returns whether the module had all its data, and so did all that is loaded with it."""
    whole = module.parent_op() or module
    return all(NO_WEIGHTS not in each.attributes for each in (whole, *entries_of(whole)))


def require_weights(module: ModuleOp, action: str) -> None:
    """Raises if the module was compiled without the data of its weights."""
    if not has_weights(module):
        raise no_weights(action)


def no_weights(action: str) -> InvalidInputError:
    return InvalidInputError(
        f"this program can report, but cannot {action}: its weights have no data. Compile it "
        "from a model that has them, or from IR with its side file"
    )

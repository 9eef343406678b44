"""Dropout as an elementwise expression, which draws its mask and never stores it."""

from collections.abc import Hashable

import numpy as np

from ...codelets.base import Site
from ...codelets.bits import SEED
from ...codelets.chance import Draws, Dropout
from ...target.dtypes import FLOAT32, INT32, INT64, Shape
from ..common import whole_origin
from .code.formulas import UNIFORM
from .plan import apply, cast
from .steps import Apply, Expression, Scalar, lead
from .tensors import Tensor


class Masks:
    """Builds dropout's expressions. A forward and a backward pass share one table of places."""

    def __init__(self) -> None:
        self._tables: dict[Hashable, Tensor] = {}

    def dropped(self, codelet: Dropout, x: Expression, seed: Expression, shape: Shape) -> Apply:
        """Returns the float32 result of `codelet`, whose variable has `shape`."""
        order = first.broadcast(shape).order if (first := lead(x)) else None
        salted = Apply("add", (seed, Scalar(np.array(codelet.draws.salt, SEED))), SEED)
        chance = apply(UNIFORM, salted, self._places(codelet.draws, shape, order))
        is_kept = cast(apply("greater_equal", chance, codelet.ratio), FLOAT32)
        return apply("mul", x, apply("mul", is_kept, codelet.scale))

    def _places(self, draws: Draws, shape: Shape, order: Shape | None) -> Tensor:
        """Returns the number by which each element draws, laid out in `order`."""
        if (key := (draws.order, shape, order)) not in self._tables:
            places = draws.places(Site((shape,), (), whole_origin))
            table = Tensor.empty(shape, INT64 if places.max() >> 31 else INT32, order)
            table.buffer.data = np.empty(table.size, table.dtype)
            table.within(table.buffer.data)[...] = places
            self._tables[key] = table
        return self._tables[key]

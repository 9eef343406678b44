"""The arithmetic of collectives between replicas.

Members are combined in replica order, so a result does not depend on which process runs which.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from ..dialects.replicas import Collective, shard_of
from ..target.dtypes import Array, widen

_REDUCTIONS: dict[str, Callable[[Sequence[Array]], Array]] = {
    "add": partial(reduce, np.add),
    "mean": lambda terms: reduce(np.add, terms) / len(terms),
    "mul": partial(reduce, np.multiply),
    "min": partial(reduce, np.minimum),
    "max": partial(reduce, np.maximum),
    "and": lambda terms: reduce(np.logical_and, (x != 0 for x in terms)),
    "or": lambda terms: reduce(np.logical_or, (x != 0 for x in terms)),
    "square_add": lambda terms: reduce(np.add, (x * x for x in terms)),
}


def results_for_group(op: Collective, given: Sequence[Array]) -> Sequence[Array]:
    """Returns a result of `op` for each member of one group, given each member's operand.

    Several members may receive the same array.
    """
    count = len(given)
    if op.GATHERS:
        return [np.concatenate([x.ravel() for x in given])] * count
    if op.operator.data != "local":
        reduced = _REDUCTIONS[op.operator.data]([widen(x) for x in given])
        given = [np.asarray(reduced, given[0].dtype)] * count
    return [shard_of(x, index, count) for index, x in enumerate(given)] if op.SCATTERS else given

"""Collectives over replicas, of which there is one."""

from ....dialects.ipu import Tensor
from .table import meaning


def _own_share(x: Tensor, operator: object) -> Tensor:
    """Every operator but the sum of squares leaves a single term as it is."""
    return x * x if operator in (_SQUARE_ADD, "SquareAdd") else x


_SQUARE_ADD = 7


@meaning("ReplicatedAllReduce")
def all_reduce(x: Tensor, *, collectiveOperator: object = None, **_group: object) -> Tensor:
    return _own_share(x, collectiveOperator)


@meaning("ReplicatedReduceScatter")
def reduce_scatter(x: Tensor, *, collectiveOperator: object = None, **_group: object) -> Tensor:
    return _own_share(x, collectiveOperator).reshape(x.size)

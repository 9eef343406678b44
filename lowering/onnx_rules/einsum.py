"""Einsum, as views, sums and a matrix product for each pair of operands."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.onnx.einsum import parse_equation
from .registry import rule


class _Factor(NamedTuple):
    """An operand or an intermediate result, with the equation's labels for its axes."""

    tensor: Tensor
    labels: list[str]

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """The tensor, transposed and reshaped to one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [math.prod(self.extents[label] for label in group) for group in groups]
        return self.tensor.transpose(*order).reshape(*shape)

    def summed_to(self, needed: Collection[str]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Factor(self.tensor.sum(axes), [label for label in self.labels if label in needed])


def _factor(x: Tensor, labels: list[str]) -> _Factor:
    """Takes the diagonal of each repeated label, and drops the axes that would broadcast."""
    extents: dict[str, int] = {}
    for label, extent in zip(labels, x.shape, strict=True):
        require(extents.setdefault(label, extent) == extent, f"the axes {label!r} differ in size")
    for label, extent in extents.items():
        while labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            rest = [axis for axis in range(x.rank) if axis not in pair]
            squares = x.transpose(*rest, *pair).reshape(*(x.shape[a] for a in rest), extent**2)
            x, labels = squares[..., :: extent + 1], [*(labels[axis] for axis in rest), label]
    kept = [label for label in labels if extents[label] != 1]
    return _Factor(x.reshape(*(extents[label] for label in kept)), kept)


def _contract(a: _Factor, b: _Factor, needed: set[str]) -> _Factor:
    """The product of two factors, summed over the labels that are not `needed`."""
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    lhs, rhs = a.grouped(batch, rows, inner), b.grouped(batch, inner, columns)
    labels, extents = [*batch, *rows, *columns], a.extents | b.extents
    product = lhs @ rhs if inner else lhs * rhs
    return _Factor(product.reshape(*(extents[label] for label in labels)), labels)


def _contract_cheapest(factors: list[_Factor], output: list[str]) -> list[_Factor]:
    """`factors` with one pair contracted: the pair whose product adds the fewest elements."""

    def others(pair: tuple[int, int]) -> list[_Factor]:
        return [factor for number, factor in enumerate(factors) if number not in pair]

    def needed(pair: tuple[int, int]) -> set[str]:
        return {*output, *(label for factor in others(pair) for label in factor.labels)}

    def growth(pair: tuple[int, int]) -> int:
        a, b = (factors[number] for number in pair)
        extents = a.extents | b.extents
        size = math.prod(extents[label] for label in needed(pair) & extents.keys())
        return size - a.tensor.size - b.tensor.size

    pair = min(itertools.combinations(range(len(factors)), 2), key=growth)
    return [*others(pair), _contract(factors[pair[0]], factors[pair[1]], needed(pair))]


@rule("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = parse_equation(equation, [x.rank for x in operands])
    factors = list(map(_factor, operands, inputs))
    extents: dict[str, int] = {}
    for label, extent in (item for factor in factors for item in factor.extents.items()):
        require(extents.setdefault(label, extent) == extent, f"the axes {label!r} differ in size")
    uses = [*output, *(label for factor in factors for label in factor.labels)]
    if len(factors) > 2 or any(uses.count(label) == 1 for label in extents):
        # There are intermediate results, which must not be rounded to a narrow float.
        factors = [_Factor(tensor.widen(), labels) for tensor, labels in factors]
    while len(factors) > 1:
        factors = _contract_cheapest(factors, output)
    groups = ([label] if label in extents else [] for label in output)
    return factors[0].summed_to(output).grouped(*groups).astype(operands[0].dtype)

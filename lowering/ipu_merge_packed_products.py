"""The `ipu-merge-packed-products` pass."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import ipu
from ..dialects.blobs import Blob
from ..dialects.ipu.constants import blob_of
from ..dialects.types import spec_of
from ..passes.rewriting import erase_dead_ops, replace_op
from .ipu_merge_products import builder_for_merged
from .ipu_plan_convs import is_weight


def _constants(op: ipu.PackedMatMulOp) -> list[Blob]:
    """The constant codes, scales and zero points of `op` that nothing else in its program reads."""
    return [blob for x in op.operands[1:] if is_weight(x) and (blob := blob_of(x)) is not None]


def _sibling_key(op: ipu.PackedMatMulOp) -> Hashable:
    """What is equal for products that can be merged: all but their number of output channels."""
    if op.plan is not None or len(_constants(op)) < len(op.operands) - 1:
        return op
    types = spec_of(op.data).shape[-2:], spec_of(op.scales).dtype
    settings = frozenset(op.properties.items()), frozenset(op.attributes.items())
    return op.parent, ipu.viewed_source(op.input), types, settings


def _merge(siblings: Sequence[ipu.PackedMatMulOp]) -> None:
    first = siblings[0]
    graph, columns = (
        builder_for_merged(first, siblings),
        zip(*map(_constants, siblings), strict=True),
    )
    stored = [graph.constant(Blob.join(blobs, -3)) for blobs in columns]
    y = graph.op(type(first), graph.tensor(first.input), *stored, **first.settings())
    edges = pairwise(accumulate((op.product.outputs for op in siblings), initial=0))
    parts = [y[..., start:stop] for start, stop in edges]
    for op, part in zip(siblings, parts, strict=True):
        replace_op(op, [part.value])


@dataclass(frozen=True)
class IpuMergePackedProducts(ModulePass):
    """Makes one `ipu.packed_matmul` of those that multiply one tensor by constant weights.

    That saves their fixed costs. Weights are left apart if entry points would merge them in
    different ways, and so store them twice.
    """

    name = "ipu-merge-packed-products"
    spans_entries: ClassVar[bool] = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        families = defaultdict[Hashable, list[ipu.PackedMatMulOp]](list)
        for inner in op.walk():
            if isinstance(inner, ipu.PackedMatMulOp):
                families[_sibling_key(inner)].append(inner)
        codes = {key: tuple(blob_of(x.data) for x in each) for key, each in families.items()}
        companies = defaultdict[Blob | None, set[Hashable]](set)
        for company in codes.values():
            for blob in company:
                companies[blob].add(company)
        for key, siblings in families.items():
            if len(siblings) > 1 and all(len(companies[blob]) == 1 for blob in codes[key]):
                _merge(siblings)
        if families:
            erase_dead_ops(op)

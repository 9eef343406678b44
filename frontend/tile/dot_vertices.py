"""The vertex for a product of two shards, `[N, C]` by `[O, C]`, and what it refuses."""

import math
from dataclasses import replace

from ...codelets.conv import ConvPartial1x1Out, ConvPartialHorizontalMac
from ...codelets.conv.amp import load_elements
from ...errors import InvalidInputError
from ...target.dtypes import FLOAT16, FLOAT32, DType, Shape
from .errors import demand


def require_partials(dtype: DType, partials: DType) -> None:
    allowed = ConvPartial1x1Out.partials_for(dtype)
    names = " or ".join(map(str, allowed))
    demand(partials in allowed, f"a product of {dtype} accumulates in {names}, not {partials}")


def amp_vertex(dtype: DType, partials: DType) -> ConvPartial1x1Out:
    """As TessellateIPU configures it: 16 units for half partials, and else 8."""
    demand(
        dtype in (FLOAT16, FLOAT32),
        f"ConvPartial1x1 takes float16 or float32, not {dtype}; ConvPartialHMAC takes others",
    )
    require_partials(dtype, partials)
    units = 16 if partials == FLOAT16 else 8
    return ConvPartial1x1Out(dtype, partials, units=units, load=load_elements(dtype))


def amp_product(
    lhs: Shape, rhs: Shape, dtype: DType, partials: DType, in_groups: bool
) -> ConvPartial1x1Out:
    """All of `rhs` is one output group. `for_target` adds the other attributes."""
    vertex = amp_vertex(dtype, partials)
    inputs, outputs, group = lhs[-1], math.prod(rhs[:-1]), vertex.grains.inputs
    other = "ipu_vertex_type=IpuConvVertexType.ConvPartialHMAC takes other sizes"
    demand(
        inputs % 8 == 0,
        f"ConvPartial1x1 needs a contraction size that is a multiple of 8, not {inputs}: "
        f"an input group of {dtype} has {group} channels; {other}",
    )
    demand(
        outputs % vertex.units == 0,
        f"ConvPartial1x1 with {partials} partials needs output channels (the rows of rhs) "
        f"that are a multiple of {vertex.units}, not {outputs}; {other}",
    )
    if inputs != group and not in_groups:
        raise InvalidInputError(
            f"ConvPartial1x1 on {dtype} needs a contraction size of exactly {group}, not {inputs}; "
            f"pass in_groups=True to run any multiple of {group} as several input groups"
        )
    if inputs % group:
        raise InvalidInputError(
            f"ConvPartial1x1 on {dtype} needs a contraction size that is a multiple of {group}, "
            f"not {inputs}; {other}"
        )
    return replace(vertex, shard_ranks=(len(lhs), len(rhs)), outChansPerGroup=outputs)


def mac_product(lhs: Shape, rhs: Shape, dtype: DType, partials: DType) -> ConvPartialHorizontalMac:
    require_partials(dtype, partials)
    vertex = ConvPartialHorizontalMac(dtype, partials, shard_ranks=(len(lhs), len(rhs)))
    inputs, outputs, grains = lhs[-1], math.prod(rhs[:-1]), vertex.grains
    demand(
        inputs % grains.inputs == 0,
        f"ConvPartialHMAC on {dtype} needs an even contraction size, not {inputs}",
    )
    demand(
        outputs % grains.outputs == 0,
        f"ConvPartialHMAC with {partials} partials needs an even number of output channels "
        f"(the rows of rhs), not {outputs}; preferred_element_type=float32 takes any",
    )
    return vertex

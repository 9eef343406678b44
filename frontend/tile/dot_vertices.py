"""Configures the vertex for a product of shards `[N, C]` and `[O, C]`, and checks their sizes."""

import math
from dataclasses import replace

from ...codelets.conv import ConvPartial1x1Out, ConvPartialHorizontalMac
from ...codelets.conv.amp import load_elements
from ...errors import InvalidInputError
from ...target.dtypes import FLOAT16, FLOAT32, DType, Shape
from .errors import tile_assert


def require_partials(dtype: DType, partials: DType) -> None:
    """Raises an error unless a product of `dtype` can accumulate in `partials`."""
    allowed = ConvPartial1x1Out.partials_for(dtype)
    names = " or ".join(map(str, allowed))
    tile_assert(partials in allowed, f"a product of {dtype} accumulates in {names}, not {partials}")


def amp_vertex(dtype: DType, partials: DType) -> ConvPartial1x1Out:
    """Returns the matrix engine's vertex, with TessellateIPU's 16 units for half partials, or 8."""
    tile_assert(
        dtype in (FLOAT16, FLOAT32),
        f"ConvPartial1x1 takes float16 or float32, not {dtype}; ConvPartialHMAC takes others",
    )
    require_partials(dtype, partials)
    units = 16 if partials == FLOAT16 else 8
    return ConvPartial1x1Out(dtype, partials, units=units, load=load_elements(dtype))


def amp_product(
    lhs: Shape, rhs: Shape, dtype: DType, partials: DType, in_groups: bool
) -> ConvPartial1x1Out:
    """Returns the matrix engine's vertex for these shards, with `rhs` as one output group.

    `for_target` sets the attributes that depend on the target.
    """
    vertex = amp_vertex(dtype, partials)
    inputs, outputs, group = lhs[-1], math.prod(rhs[:-1]), vertex.grains.inputs
    other = "ipu_vertex_type=IpuConvVertexType.ConvPartialHMAC takes other sizes"
    tile_assert(
        inputs % 8 == 0,
        f"ConvPartial1x1 needs a contraction size that is a multiple of 8, not {inputs}: "
        f"an input group of {dtype} has {group} channels; {other}",
    )
    tile_assert(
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
    """Returns the horizontal multiply-accumulate vertex for these shards."""
    require_partials(dtype, partials)
    vertex = ConvPartialHorizontalMac(dtype, partials, shard_ranks=(len(lhs), len(rhs)))
    inputs, outputs, grains = lhs[-1], math.prod(rhs[:-1]), vertex.grains
    tile_assert(
        inputs % grains.inputs == 0,
        f"ConvPartialHMAC on {dtype} needs an even contraction size, not {inputs}",
    )
    tile_assert(
        outputs % grains.outputs == 0,
        f"ConvPartialHMAC with {partials} partials needs an even number of output channels "
        f"(the rows of rhs), not {outputs}; preferred_element_type=float32 takes any",
    )
    return vertex

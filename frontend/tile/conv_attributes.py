"""TessellateIPU's names for the template arguments and attributes of `ConvPartial1x1Out`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...codelets.conv import ConvPartial1x1Out
from ...codelets.conv.strides import plain_out_stride, transformed_out_stride
from ...dialects.vertex.attributes import vertex_name
from ...errors import InvalidInputError
from ...target.dtypes import DType
from .dot_vertices import amp_vertex


class IpuVertexAttribute(NamedTuple):
    """One named integer attribute of a vertex."""

    name: str
    value: int


@dataclass
class IpuConvPartial1x1StaticArgs:
    """The template arguments of a `ConvPartial1x1Out` vertex."""

    fp_dtype: DTypeLike
    accum_dtype: DTypeLike
    use_limited_ver: bool = True
    use_128bit_load: bool = True
    num_conv_units: int = 8
    """The number of AMP units. The two dtypes override any given value, as in TessellateIPU."""
    conv_input_load_elems: int = 0
    """The input elements for each load. 0 means as many as fit in 64 bits."""
    disable_sr: bool = False

    def __post_init__(self) -> None:
        self.fp_dtype, self.accum_dtype = np.dtype(self.fp_dtype), np.dtype(self.accum_dtype)
        vertex = _vertex(self)
        self.num_conv_units, self.conv_input_load_elems = vertex.units, vertex.load

    @property
    def vertex_name(self) -> str:
        return vertex_name(_vertex(self))

    @property
    def worklist_dtype(self) -> DType:
        return np.dtype(np.uint16 if self.use_limited_ver else np.uint32)

    @property
    def worklist_num_field_dtype(self) -> DType:
        return np.dtype(np.int16 if self.use_limited_ver else np.int32)


@dataclass
class IpuConvPartial1x1Args:
    """The group counts and strides of a `ConvPartial1x1Out` vertex, before they are packed."""

    num_conv_groups: int
    num_out_groups: int
    num_in_groups: int
    out_stride: int
    in_stride: int
    out_chans_per_group: int
    in_chans_per_group: int
    out_flip: bool = False


def _vertex(args: IpuConvPartial1x1StaticArgs) -> ConvPartial1x1Out:
    vertex = amp_vertex(np.dtype(args.fp_dtype), np.dtype(args.accum_dtype))
    try:
        return replace(
            vertex,
            limited=bool(args.use_limited_ver),
            load128=bool(args.use_128bit_load),
            load=args.conv_input_load_elems or vertex.load,
            disable_sr=bool(args.disable_sr),
        )
    except ValueError as error:
        raise InvalidInputError(f"{vertex.NAME}: {error}") from None


def make_conv_partial1x1_attributes(
    static_args: IpuConvPartial1x1StaticArgs, args: IpuConvPartial1x1Args
) -> list[IpuVertexAttribute]:
    """Returns the seven attributes of a `ConvPartial1x1Out` vertex, in Poplar's order."""
    attributes = _vertex(static_args).attributes(
        (args.num_conv_groups, args.num_in_groups, args.num_out_groups),
        (args.in_chans_per_group, args.out_chans_per_group),
        (args.in_stride, args.out_stride),
        args.out_flip,
    )
    return [IpuVertexAttribute(*item) for item in attributes.items()]


def ipuGetTransformedOutStride(
    outStride: int,
    outChansPerGroup: int,
    numConvUnitsRequired: int,
    isPartialsFloat: bool,
    flipOut: bool,
) -> int:
    """Returns an output stride and flip, packed as the matrix engine's vertices read them."""
    return transformed_out_stride(
        outStride, outChansPerGroup, numConvUnitsRequired, isPartialsFloat, flipOut
    )


def ipuReverseTransformedOutStride(
    transformedOutStride: int, accumTypeIsFloat: bool, numConvUnits: int, outChansPerGroup: int
) -> tuple[bool, int]:
    """Returns the flip and the stride that `ipuGetTransformedOutStride` packed."""
    if outChansPerGroup < 1:
        raise InvalidInputError(f"outChansPerGroup must be positive, not {outChansPerGroup}")
    return plain_out_stride(transformedOutStride, outChansPerGroup, numConvUnits, accumTypeIsFloat)

"""How a convolution or a matrix product is laid over the tiles."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from xdsl.irdl import irdl_attr_definition

from ...target.dtypes import Shape
from ..attributes import PlainAttr

Method: TypeAlias = Literal["1x1", "nx1", "hmac", "slic", "vmac", "outer_product"]
SerialAxis: TypeAlias = Literal["rows", "inputs", "outputs"]


@dataclass(frozen=True)
class Plan:
    """A product's codelet, its transforms, and the number of parts that each axis is split into.

    A matrix product is a convolution with no field: its rows are the batch, its contracted axis
    the input channels, and its batch axes the groups. The splits count axes after the transforms.
    """

    vertex: Method
    units: int = 0
    """Units of the matrix engine to use, 8 or 16. 0: as many as the types allow."""
    swap: bool = False
    """Compute the transposed product, so that the matrix unit holds the left operand."""
    expand: bool = False
    """Copy each window into the input channels, on the tile, which leaves a 1x1 kernel."""
    flatten: bool = False
    """Make one axis of the batch and the field. Only for a 1x1 kernel."""
    groups: int = 1
    batch: int = 1
    field: Shape = ()
    inputs: int = 1
    outputs: int = 1
    serial: int = 1
    """The iterations of a loop over `serial_axis`. The splits above divide one iteration's work."""
    serial_axis: SerialAxis = "outputs"

    def __post_init__(self) -> None:
        if min(*self.splits, self.serial) < 1:
            raise ValueError("each split of a plan must be at least 1")

    @property
    def splits(self) -> Shape:
        """The number of parts of each axis: groups, batch, field, inputs, outputs."""
        return (self.groups, self.batch, *self.field, self.inputs, self.outputs)


@irdl_attr_definition
class PlanAttr(PlainAttr[Plan]):
    name = "ipu.plan"
    HOLDS = Plan

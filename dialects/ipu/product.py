"""The sizes of a convolution or a matrix product, and how a plan transforms them."""

import math
from dataclasses import dataclass, replace

from ...codelets import conv
from ...codelets.base import expect
from ...codelets.conv.amp import load_elements, max_units
from ...codelets.window import Window
from ...target import Target
from ...target.dtypes import FLOAT16, DType, Shape
from ...utils.memo import memoised
from .plan import Plan


@dataclass(frozen=True)
class Product:
    """The types and sizes of a convolution, or of a matrix product seen as one.

    The input is `[batch, *input field, groups, inputs]`, and the weights are `[groups, *kernel,
    inputs, outputs]`.
    """

    dtype: DType
    partials: DType
    groups: int
    batch: int
    field: Shape
    """The spatial extents of the output."""
    inputs: int
    outputs: int
    window: Window
    keeps_partials: bool = False
    """Whether the result has the partials' type, and not the operands'."""

    @property
    def result_dtype(self) -> DType:
        return self.partials if self.keeps_partials else self.dtype

    @property
    def extents(self) -> Shape:
        """The extent of each axis, in the order of `Plan.splits` and of the grid of tiles."""
        return (self.groups, self.batch, *self.field, self.inputs, self.outputs)

    @property
    def taps(self) -> int:
        """The number of positions in the kernel."""
        return math.prod(self.window.kernel)

    def transformed(self, plan: Plan) -> "Product":
        """Returns the product flattened and swapped as `plan` says, or raises ValueError."""
        product = self
        if plan.flatten:
            expect(self.taps == 1, "only a kernel of one tap can be flattened")
            rows = self.batch * math.prod(self.field)
            product = replace(product, batch=rows, field=(), window=Window())
        if plan.swap:
            expect(not product.field, "only a product without a field can be swapped")
            product = replace(product, batch=product.outputs, outputs=product.batch)
        return product

    @memoised
    def serial_part(self, plan: Plan) -> "Product":
        """Returns the part of the product that one iteration of the plan's serial loop computes."""
        product = self.transformed(plan)
        name = "batch" if plan.serial_axis == "rows" else plan.serial_axis
        extent = getattr(product, name)
        expect(
            plan.serial <= max(extent, 1), f"cannot take {plan.serial} steps over {extent} {name}"
        )
        return replace(product, **{name: -(-extent // plan.serial)})

    def expanded(self) -> "Product":
        """Returns the product with each window copied into the input channels: a 1x1 kernel."""
        ones = (1,) * self.window.rank
        return replace(self, inputs=self.inputs * self.taps, window=Window(ones, ones, ones))

    @memoised
    def vertex(self, plan: Plan, target: Target) -> conv.ConvPartial:
        """Returns the codelet that `plan` runs. Raises ValueError if it cannot do the work."""
        step = self.serial_part(plan)
        expect(not plan.expand or plan.inputs == 1, "an expanded kernel cannot split its inputs")
        return (step.expanded() if plan.expand else step)._vertex(plan, target)

    def _vertex(self, plan: Plan, target: Target) -> conv.ConvPartial:
        types, window = (self.dtype, self.partials), self.window
        available = max_units(target, *types)
        expect(available, f"the matrix engine of {target.name} does not take float8")
        units = plan.units or available
        expect(
            units <= available, f"{target.name} has {available} units for these types, not {units}"
        )
        wide = self.partials == FLOAT16 and units == 16
        match plan.vertex:
            case "1x1" | "nx1":
                kind = conv.ConvPartial1x1Out if plan.vertex == "1x1" else conv.ConvPartialnx1
                return kind(*types, units=units, load=load_elements(*types), window=window)
            case "hmac":
                return conv.ConvPartialHorizontalMac(*types, window=window)
            case "slic":
                groups = {1: 16 if wide and self.groups >= 16 else 4, 2: 2}
                return conv.ConvPartial1xNSLIC(
                    *types,
                    stride=window.strides[-1] if window.rank else 1,
                    chains=4 if wide else 2,
                    groups=groups.get(max(self.inputs, self.outputs), 1),
                    window=window,
                )
            case "vmac":
                expect(self.inputs == self.outputs == 1, "the vertical MAC is only for depthwise")
                groups = 8 if self.partials == FLOAT16 and self.groups >= 8 else 4
                return conv.ConvPartialVerticalMac(*types, groups=groups, window=window)
            case "outer_product":
                expect(self.inputs == 1, "an outer product has one input channel")
                expect(not self.keeps_partials, "an outer product has no wider partials")
                return conv.OuterProduct(self.dtype, self.dtype, window=window)

    def check(self, plan: Plan, target: Target) -> None:
        """Raises ValueError if the plan cannot be followed."""
        self.vertex(plan, target)
        extents = self.serial_part(plan).extents
        rank = len(extents) - 4
        expect(len(plan.field) == rank, f"it must split {rank} field axes, not {len(plan.field)}")
        for parts, extent in zip(plan.splits, extents, strict=True):
            expect(parts <= max(extent, 1), f"it splits an axis of {extent} into {parts} parts")
        tiles = math.prod(plan.splits)
        expect(tiles <= target.tiles, f"it needs {tiles} tiles, and there are {target.tiles}")

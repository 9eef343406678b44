"""Fits a product of shards to the chip."""

from collections.abc import Sequence
from dataclasses import replace

from ...codelets import Codelet
from ...codelets.conv import ConvPartial1x1Out
from ...codelets.conv.amp import most_units
from ...target import Target
from ...target.dtypes import Shape


def for_target(codelet: Codelet, target: Target, blocks: Sequence[Shape]) -> Codelet:
    """With the units and worklists that depend on the chip."""
    if not isinstance(codelet, ConvPartial1x1Out):
        return codelet
    units = min(codelet.units, most_units(target, codelet.dtype, codelet.partials))
    return replace(codelet, units=units).derive(target, blocks)

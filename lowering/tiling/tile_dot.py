"""Adapts the codelet of a hand-placed matrix product to the target."""

from collections.abc import Sequence
from dataclasses import replace

from ...codelets import Codelet
from ...codelets.conv import ConvPartial1x1Out
from ...codelets.conv.amp import max_units
from ...target import Target
from ...target.dtypes import Shape


def for_target(codelet: Codelet, target: Target, blocks: Sequence[Shape]) -> Codelet:
    """`codelet` with the number of units and the worklists that suit `target`, if it has any."""
    if not isinstance(codelet, ConvPartial1x1Out):
        return codelet
    units = min(codelet.units, max_units(target, codelet.dtype, codelet.partials))
    return replace(codelet, units=units).derive(target, blocks)

"""A request to compute a matrix product piece by piece."""

from dataclasses import dataclass
from typing import Literal

from xdsl.irdl import irdl_attr_definition

from ..attributes import PlainAttr


@dataclass(frozen=True)
class Serialisation:
    """A request to cut an `[M, K]` by `[K, N]` product into `factor` smaller ones.

    The modes have PopART's names: `input_channels` cuts M, `reducing_dim` K and `output_channels`
    N.
    """

    mode: Literal["input_channels", "reducing_dim", "output_channels"]
    factor: int
    keep_precision: bool = False
    """Compute and sum the pieces of K in float32 even if the product has float16 partials."""


@irdl_attr_definition
class SerialisationAttr(PlainAttr[Serialisation]):
    name = "ipu.serialisation"
    HOLDS = Serialisation

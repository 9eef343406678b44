"""The vertices of convolutions and matrix products, under Poplar's names."""

from .amp import ConvPartial1x1Out, ConvPartialnx1
from .base import ConvPartial, Work
from .expand import ExpandKernel
from .mac import ConvPartial1xNSLIC, ConvPartialHorizontalMac, ConvPartialVerticalMac, OuterProduct

__all__ = [
    "ConvPartial",
    "ConvPartial1x1Out",
    "ConvPartial1xNSLIC",
    "ConvPartialHorizontalMac",
    "ConvPartialVerticalMac",
    "ConvPartialnx1",
    "ExpandKernel",
    "OuterProduct",
    "Work",
]

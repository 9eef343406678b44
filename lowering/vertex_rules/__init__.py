"""How each `ipu` op becomes vertices and exchanges. Importing a family registers its rules."""

from . import data, elementwise, gather, movement, pool, reduction

__all__ = ["data", "elementwise", "gather", "movement", "pool", "reduction"]

"""A metaclass for the abstract classes whose instances the compiler tests most often."""

from abc import ABCMeta


class NominalMeta(ABCMeta):
    """An `ABCMeta` whose only subclasses are those that inherit, so that `isinstance` is quick.

    `ABCMeta` looks for registered subclasses too, in Python, whenever a type is not an exact match.
    """

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

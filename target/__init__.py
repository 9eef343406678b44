"""The chips and their element types, as data."""

from .chip import TARGETS, Target

__all__ = ["TARGETS", "Target"]

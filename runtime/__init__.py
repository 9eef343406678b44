"""Runs vertex programs, and host code, on numpy."""

from .program import Program

__all__ = ["Program"]

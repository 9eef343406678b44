"""The names of the fast run's engines, which the command line needs before it loads the runtime."""

from typing import Literal, TypeAlias, get_args

Engine: TypeAlias = Literal["auto", "native", "numpy"]
"""What computes a fast run: compiled kernels where the work is large, for any size, or never."""
ENGINES: tuple[Engine, ...] = get_args(Engine)

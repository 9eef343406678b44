"""JAX's functions on the IPU: `from ipuc.jax import jit` takes the place of `jax.jit`."""

# pyright: basic, reportMissingImports=false

from ipuc.frontend.jaxpr.jit import devices, jit

__all__ = ["devices", "jit"]

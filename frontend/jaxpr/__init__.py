"""The way in from JAX: translates a function's jaxpr to the `ipu` dialect.

JAX is an extra, so only `ipuc.jax` imports these modules. pyright checks them in its basic mode.
"""

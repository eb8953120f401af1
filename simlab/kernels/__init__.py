"""The JAX kernels of the analyses. They have no I/O and no scheduling.

Those that compute in float64 must be called inside ``with jax.enable_x64(True):``.
"""

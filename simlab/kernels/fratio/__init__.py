"""Kernels of the F-ratio tests. Each function takes JAX or NumPy arrays alike."""

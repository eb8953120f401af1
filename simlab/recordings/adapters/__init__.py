"""Adapters from NumPy, pandas, xarray and MNE objects to recordings."""

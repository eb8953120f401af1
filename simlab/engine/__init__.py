"""Runs any job's blocks, on threads or on Dask, into a Zarr store. It computes no statistics."""

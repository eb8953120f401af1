"""Dask clusters: schedulers and workers with TLS, worker validation, and GPU and Slurm pools."""

"""REG archives: compact Zarr stores of bit sums, which grow as more files are imported."""

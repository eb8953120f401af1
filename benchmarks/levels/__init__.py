"""The level and power of every default test: `python -m benchmarks.levels`."""

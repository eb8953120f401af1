"""Simulations of whole studies, which need no data: critical values and power."""

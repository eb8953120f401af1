"""Kernels on sampled signals: filters, overlapping spikes, pair counts and trial moments."""

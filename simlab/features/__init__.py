"""Measures of EEG recordings, for F-ratio tests and classifiers."""

lazy from simlab.features.dimension import correlation_dimension, correlation_sum, unfolding
lazy from simlab.features.extraction import extract, extract_table

__all__ = ["correlation_dimension", "correlation_sum", "extract", "extract_table", "unfolding"]

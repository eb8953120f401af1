"""The tests of a sweep: null distributions, calibration, events and multiple testing."""

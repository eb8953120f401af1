"""Screening: which samples are usable, and why each of the others is dropped."""

from simlab.recordings.screening.screen import Screen, ScreenedSamples

__all__ = ["Screen", "ScreenedSamples"]

"""Locations of the repository and of the real data that some tests read."""

from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = PROJECT_ROOT.parent / "shared/data"
"""Not part of the repository. A test that needs it skips where it is absent."""

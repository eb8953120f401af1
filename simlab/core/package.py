"""The version and location of the installed package."""

from pathlib import Path

VERSION = "0.2.0"
PACKAGE_DIRECTORY = Path(__file__).parents[1]

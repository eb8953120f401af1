"""The reader of the Global Consciousness Project's basket files."""

"""BIDS studies: the recordings of each participant, and the sidecars of each recording."""

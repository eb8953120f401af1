"""The sweep: Σ, Φ and log Ω of a recording, by epoch and timescale, with significance tests."""

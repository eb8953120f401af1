"""The null distributions of Σ, Φ and log Ω for independent white channels."""

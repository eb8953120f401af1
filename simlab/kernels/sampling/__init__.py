"""Counter-based random variates, and samplers of the spectral entropy of Wishart matrices."""

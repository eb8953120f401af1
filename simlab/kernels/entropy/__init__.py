"""Spectral entropy from tridiagonal forms, without computing eigenvalues."""

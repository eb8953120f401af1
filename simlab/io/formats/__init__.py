"""Readers of sample data, one module for each family of file formats."""

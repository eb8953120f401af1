"""Parsing of delimited text: cells, numbers, times and table layouts."""

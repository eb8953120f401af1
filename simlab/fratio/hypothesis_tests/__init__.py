"""The F-ratio tests of a table: observed statistics, null distributions and the result."""

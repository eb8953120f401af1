"""The path from a recording's samples to data vectors: reading, filtering and downsampling."""

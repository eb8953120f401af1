"""Inference of what the data do not declare: column roles, sample times and REG encodings."""

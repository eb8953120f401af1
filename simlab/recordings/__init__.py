"""The `Recording` that every reader returns: its channels, its times and its usable samples."""

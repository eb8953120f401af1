"""What every other package builds on: errors, options, validation, plans and threads."""

"""Selection among many measures: subset scan, forward selection and cross-validation."""

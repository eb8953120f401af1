"""The default sorter: it learns templates, then fits the signal as a sum of them."""

"""A result as one HTML file that needs no network."""

from simlab.report.page.rendering import html, write_html

__all__ = ["html", "write_html"]

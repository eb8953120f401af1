"""Helpers for the tests of report pages and figures."""

from html.parser import HTMLParser

import numpy as np

from simlab.report.dispatch import build_report

MARKUP_TEXT = "_</script><img src=x>$\\nope$"
"""A name that HTML, JavaScript or matplotlib would interpret unless it is escaped."""


class ParsedPage(HTMLParser):
    """The start tags and the visible text of an HTML page."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.text += data

    def find_all(self, tag):
        """Return the attributes of each element with this tag."""
        return [attrs for name, attrs in self.tags if name == tag]


def build_figures_by_name(result, labels=None):
    return {content.name: content for content in build_report(result, labels).iter_figures()}


def make_noise(row_count, channel_count=4):
    return np.random.default_rng(0).standard_normal((row_count, channel_count))

"""Normalization of labels, so that one name is not read as two."""

import unicodedata
from collections.abc import Iterable

_ASCII_BY_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MAX_CODE_LENGTH = 2
"""Labels up to this length, such as the keys a and A, are codes whose case is significant."""


def normalize_accents(text: str) -> str:
    """Convert to Unicode NFC, since macOS writes accented letters in decomposed form."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def normalize_label(text: str) -> str:
    """Normalize accents, and convert the full-width forms of East Asian keyboards to ASCII."""
    return text if text.isascii() else normalize_accents(text).translate(_ASCII_BY_FULL_WIDTH)


def check_label_spellings(labels: Iterable[str]) -> None:
    """Raise ValueError if two labels differ only in case or in a final period."""
    spellings: dict[str, str] = {}
    for label in labels:
        key = label.casefold().rstrip(".")
        if len(key) > _MAX_CODE_LENGTH and spellings.setdefault(key, label) != label:
            raise ValueError(
                f"the names {spellings[key]!r} and {label!r} differ only in case or a period. "
                "Spell them alike, or rename one"
            )

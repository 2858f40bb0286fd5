"""Class labels, and the spellings of them that users may write."""

import re
import unicodedata

SOURCE_LABELS = ("human", "pet", "robot", "fan")  # In the output order of every source model.
EMPTY_LABEL = "empty"
LABEL_SPELLINGS = {
    "human": ("human", "humans", "person", "people"),
    "pet": ("pet", "pets", "dog", "dogs", "cat", "cats"),
    "robot": ("robot", "robots", "vacuum", "robot_vacuum"),
    "fan": ("fan", "fans"),
    EMPTY_LABEL: ("empty", "quiet", "none"),
}
_LABEL_BY_SPELLING = {spelling: label for label in LABEL_SPELLINGS for spelling in LABEL_SPELLINGS[label]}


def normalize_label(text: str) -> str:
    """Return a user-defined label (activity, location, site or subject) stripped, in lower case and NFC."""
    return unicodedata.normalize("NFC", text).strip().lower()


def parse_source_label(text: str) -> str | None:
    """Return the member of `SOURCE_LABELS`, or `EMPTY_LABEL`, that `text` spells; None if there is none.

    Examples
    --------
    >>> parse_source_label("Robot Vacuum"), parse_source_label(" DOGS"), parse_source_label("kitchen")
    ('robot', 'pet', None)
    """
    words = re.findall(r"[^\W_]+", normalize_label(unicodedata.normalize("NFKC", text)))
    return _LABEL_BY_SPELLING.get("_".join(words))

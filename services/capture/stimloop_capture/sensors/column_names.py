"""Normalizes column names, and matches whole words in them."""

import re

from stimloop_core.tables import normalize_column_name


def normalize_name(name: str) -> str:
    """Return `AccX (m/s^2)` as `acc_x_m_s_2`."""
    return normalize_column_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name.replace("°", " deg ")))


def has_word(pattern: str, normalized_name: str) -> bool:
    return bool(re.search(f"(?:^|_)(?:{pattern})(?:_|$)", normalized_name))

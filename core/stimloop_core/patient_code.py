"""A patient's identity. Two codes that differ only in letter case name the same patient."""

from typing import Self


class PatientCode(str):
    """The normalised, lower-case form of a code: for comparisons, mapping keys and state keys.

    Stored and displayed fields keep the spelling that was entered, as a plain `str`. The type
    checker therefore rejects a lookup by spelling in a `dict[PatientCode, ...]`.
    """

    __slots__ = ()

    def __new__(cls, spelling: str) -> Self:
        return super().__new__(cls, spelling.lower())

    def matches(self, spelling: str) -> bool:
        return self == PatientCode(spelling)

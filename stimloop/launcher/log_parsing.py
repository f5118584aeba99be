"""Extracts the cause of a failure from a child process's log."""

import re

_TRACEBACK_HEADER = "Traceback (most recent call last):\n"
_EXCEPTION_GROUP_MARGIN = re.compile(r"^ +[|+] ", re.MULTILINE)
_EXCEPTION_TEXT = re.compile(r"^\S.*(?:\n(?!\d{4}-\d\d-\d\d |[A-Z]+:\S*:| +\+-).*)*", re.MULTILINE)
"""From the first unindented line to the next log record, or the end of an exception group."""
_MAX_MESSAGE_LENGTH = 2000


def parse_last_exception(log_text: str) -> str | None:
    """Return the type and message of the last traceback in `log_text`, on one line."""
    _, header, traceback = _EXCEPTION_GROUP_MARGIN.sub("", log_text).rpartition(_TRACEBACK_HEADER)
    match = _EXCEPTION_TEXT.search(traceback) if header else None
    return _join_lines(match[0]) if match else None


def parse_user_error(log_text: str) -> str | None:
    """Return the message of the `StimloopError` with which the command exited, on one line."""
    _, prefix, message = f"\n{log_text}".rpartition("\nError: ")
    return _join_lines(message) if prefix else None


def parse_last_line(log_text: str) -> str:
    return _join_lines(log_text.strip().rpartition("\n")[2])


def _join_lines(text: str) -> str:
    return " ".join(filter(None, map(str.strip, text.splitlines())))[:_MAX_MESSAGE_LENGTH]

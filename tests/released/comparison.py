"""Compares a stored JSON value with a current one, which may have additional keys."""

import math


def find_differences(expected, actual, path="$", absolute_tolerance=0.0, relative_tolerance=0.0):
    """Yields a description of each value in `expected` that `actual` lacks or has changed."""
    tolerances = absolute_tolerance, relative_tolerance
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}.{key}", *tolerances)
            else:
                yield f"{path}.{key}: missing"
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{path}: expected {len(expected)} items, got {len(actual)}"
        for index, pair in enumerate(zip(expected, actual, strict=False)):
            yield from find_differences(*pair, f"{path}[{index}]", *tolerances)
    elif isinstance(expected, float) and isinstance(actual, int | float):
        if not math.isclose(
            expected, actual, abs_tol=absolute_tolerance, rel_tol=relative_tolerance
        ):
            yield f"{path}: expected {expected!r}, got {actual!r}"
    elif expected != actual:
        yield f"{path}: expected {expected!r:.200}, got {actual!r:.200}"


def assert_contains(actual, expected, **tolerances):
    differences = list(find_differences(expected, actual, **tolerances))
    assert not differences, "\n".join([f"{len(differences)} differences:", *differences[:20]])


def assert_contains_rows(actual_rows, expected_rows):
    """Each of `expected_rows` must match its own row of `actual_rows`, in any order."""
    unmatched_rows = list(actual_rows)
    for expected in expected_rows:
        matches = (row for row in unmatched_rows if not any(find_differences(expected, row)))
        match = next(matches, None)
        assert match is not None, f"no row contains {expected!r:.600}"
        unmatched_rows.remove(match)

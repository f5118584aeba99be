"""Only the clinic package and the SQLite state store may contain SQL or run it on the record."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STATE_STORE_MODULES = {
    ROOT / "core/stimloop_core" / name for name in ("state/sqlite.py", "sqlite_files.py")
}
SQL = re.compile(
    r"\b(SELECT\s|(INSERT|REPLACE)\s.*INTO\s|UPDATE\s.+\sSET\s|DELETE FROM\s|PRAGMA\s"
    r"|(CREATE|DROP|ALTER) (TABLE|INDEX|TRIGGER)\s)",
    re.DOTALL,
)
RECORD_ACCESS = re.compile(r"record\.(fetch_rows|open_transaction)$")


def find_sql_lines(source):
    """Returns the line numbers of SQL literals, raw record accesses and uses of sqlite3.connect."""
    lines = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(value=str(text)) if SQL.search(text):
                lines.add(node.lineno)
            case ast.Attribute() if RECORD_ACCESS.search(ast.unparse(node)):
                lines.add(node.lineno)
            case ast.Attribute(ast.Name("sqlite3"), "connect") | ast.ImportFrom(module="sqlite3"):
                lines.add(node.lineno)
    return sorted(lines)


@pytest.mark.parametrize(
    "source",
    [
        'query = "SELECT id FROM sessions"',
        'query = f"DELETE FROM {table}"',
        'query = "INSERT OR IGNORE INTO visits VALUES (?)"',
        "context.record.fetch_rows(query)",
        "with self._record.open_transaction(): pass",
        "sqlite3.connect(path)",
        "from sqlite3 import connect",
    ],
)
def test_each_form_of_sql_is_detected(source):
    assert find_sql_lines(source) == [1]


def test_no_sql_outside_the_clinic_package():
    paths = [p for name in ("core", "services", "stimloop") for p in (ROOT / name).rglob("*.py")]
    assert set(paths) > STATE_STORE_MODULES
    violations = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in paths
        if path not in STATE_STORE_MODULES
        for line in find_sql_lines(path.read_text(encoding="utf-8"))
    ]
    assert violations == []

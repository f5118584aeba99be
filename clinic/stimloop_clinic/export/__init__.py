"""Research exports of the record."""

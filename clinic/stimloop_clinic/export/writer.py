"""An export: tidy tables, their dictionary, the setups and the BIDS events."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.export.bids import iter_bids_files
from stimloop_clinic.export.cohort_tables import iter_cohort_tables
from stimloop_clinic.export.selection import ExportFilter, Selection
from stimloop_clinic.export.session_tables import build_sample_table, iter_session_tables
from stimloop_clinic.export.tidy import Column, Format, Table, write_table

FileOpener = Callable[[str], AbstractContextManager[IO[bytes]]]
"""Opens a new file of the export, by its path within it."""

_DICTIONARY = [Column(name, str, "") for name in ("table", "column", "type", "unit", "meaning")]
_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean"}


def write_export(
    selection: Selection, format: Format, include_samples: bool, open_file: FileOpener
) -> None:
    def write_table_file(table: Table, directory: str = "") -> None:
        with open_file(f"{directory}{table.name}.{format}") as file:
            write_table(table, format, file)

    record, dictionary_rows = selection.record, list[tuple[str | None, ...]]()
    for table in (*iter_cohort_tables(selection), *iter_session_tables(selection)):
        write_table_file(table)
        dictionary_rows.append((table.name, None, None, None, table.description))
        dictionary_rows += [
            (table.name, c.name, _TYPES[c.value_type], c.unit, c.description) for c in table.columns
        ]
    write_table_file(Table("dictionary", "", _DICTIONARY, dictionary_rows))
    with open_file("patients.jsonl") as file:
        for patient, _ in selection.patients:
            file.write(f"{patient.model_dump_json()}\n".encode())
    with open_file("setups.jsonl") as file:
        for selected in selection.sessions:
            for setup in record.get_setup_history(selected.session.id).setups:
                file.write(f"{setup.model_dump_json()}\n".encode())
    for path, text in iter_bids_files(selection):
        with open_file(f"bids/{path}") as file:
            file.write(text.encode())
    for selected in selection.sessions if include_samples else ():
        write_table_file(build_sample_table(record, selected.session.id), "samples/")


@contextmanager
def open_zip_writer(file: IO[bytes]) -> Iterator[FileOpener]:
    with ZipFile(file, "w") as archive:

        def open_file(path: str) -> IO[bytes]:
            member = ZipInfo(path, time.localtime()[:6])
            member.compress_type = ZIP_DEFLATED
            return io.BufferedWriter(archive.open(member, "w", force_zip64=True))

        yield open_file


def audit_export(selection: Selection, export_filter: ExportFilter, actor: str) -> None:
    """Audit an export. A code goes only in the `patient` column, which erasure clears."""
    [(first, _), *others] = selection.patients
    detail = f"Patients: {len(selection.patients)}. Sessions: {len(selection.sessions)}."
    detail += f" Trial: {export_filter.trial}." if export_filter.trial else ""
    write_audit_entry(
        selection.record, actor, "exported data", None if others else first.code, detail
    )

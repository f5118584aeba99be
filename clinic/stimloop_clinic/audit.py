"""The audit trail. Arming, Stop and trial acts enter it through the schema's SQL triggers."""

import time

from stimloop_clinic.storage.audited_rows import insert_audit_entry
from stimloop_clinic.storage.record import Record
from stimloop_core.wire.messages import Model


class Act(Model):
    id: int
    at: float
    """Seconds since 1970."""
    by: str
    act: str
    patient: str | None
    detail: str

    def format_line(self) -> str:
        timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.at))
        patient_tag = f" [{self.patient}]" if self.patient else ""
        return f"{timestamp}  {self.by} {self.act}{patient_tag}  {self.detail}".rstrip()


def write_audit_entry(
    record: Record,
    actor: str,
    action: str,
    patient: str | None = None,
    detail: str = "",
    *,
    at: float | None = None,
) -> None:
    """Append an entry. `action` is a past-tense verb phrase: "changed the prescription"."""
    with record.open_transaction() as database:
        insert_audit_entry(database, actor, action, patient, detail, at)


def list_audit_entries(
    record: Record, limit: int = 100, before: int | None = None, patient: str | None = None
) -> list[Act]:
    """Return up to `limit` entries that precede the entry with id `before`, newest first."""
    clauses = {"patient = ?": patient, "(at, id) < (SELECT at, id FROM audit WHERE id = ?)": before}
    conditions = {clause: value for clause, value in clauses.items() if value}
    rows = record.fetch_rows(
        f"SELECT {', '.join(Act.model_fields)} FROM audit WHERE {' AND '.join(conditions) or 1}"
        " ORDER BY at DESC, id DESC LIMIT ?",
        *conditions.values(),
        limit,
    )
    return [Act(**dict(zip(Act.model_fields, row, strict=True))) for row in rows]

"""The audit trail's page and API."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from stimloop_clinic.audit import Act, list_audit_entries
from stimloop_core.wire.messages import Name
from stimloop_dashboard.accounts.dependencies import Operator
from stimloop_dashboard.context import DashboardContext
from stimloop_dashboard.rendering import render_page

PAGE_SIZE = 100
BeforeId = Annotated[int | None, Query(ge=1, lt=2**63)]


def build_router(context: DashboardContext) -> APIRouter:
    router = APIRouter()

    @router.get("/api/audit", name="audit_trail")
    def get_audit_trail(
        _: Operator, before: BeforeId = None, patient: Name | None = None
    ) -> list[Act]:
        """A hundred acts, newest first. For the next hundred, give the last id as `before`."""
        return list_audit_entries(context.record, PAGE_SIZE, before, patient)

    @router.get("/audit", include_in_schema=False)
    def render_audit_page(
        request: Request, _: Operator, before: BeforeId = None, patient: str = ""
    ) -> Response:
        entries = list_audit_entries(context.record, PAGE_SIZE, before, patient.strip())
        next_cursor = entries[-1].id if len(entries) == PAGE_SIZE else None
        return render_page(
            request, "accounts/audit.html", acts=entries, older=next_cursor, patient=patient
        )

    return router

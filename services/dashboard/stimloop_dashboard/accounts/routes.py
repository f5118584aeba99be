"""The routes for signing in and out, and for managing accounts."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from stimloop_clinic.accounts import MIN_PASSWORD_LENGTH, Account, NewAccount, Password, Role
from stimloop_clinic.audit import write_audit_entry
from stimloop_clinic.storage.record import RecordUnavailable
from stimloop_core.errors import StimloopError
from stimloop_core.wire.messages import Model, Name
from stimloop_dashboard.accounts.dependencies import Operator, SignedIn
from stimloop_dashboard.accounts.login_throttle import LoginThrottle
from stimloop_dashboard.auth_middleware import SIGN_IN_PATH, set_auth_cookie
from stimloop_dashboard.context import DashboardContext
from stimloop_dashboard.rendering import render_page

Result = TypeVar("Result")
CredentialText = Annotated[str, Field(min_length=1, max_length=200, repr=False)]
_MAX_PENDING_COUNT = 8


class Credentials(Model):
    name: CredentialText
    password: CredentialText


class PasswordChange(Model):
    current: CredentialText
    password: Password


class AccountChange(Model):
    role: Role | None = None
    password: Password | None = None


class ApiKeyResponse(Model):
    key: str


class _PasswordWorker:
    """Hashes passwords on a dedicated thread, so that hashing delays neither Stop nor a page."""

    def __init__(self, context: DashboardContext) -> None:
        self._accounts = context.accounts
        self._throttle = LoginThrottle()
        self._executor = ThreadPoolExecutor(1)
        self._pending_count = 0

    async def run_serially(self, function: Callable[[], Result]) -> Result:
        if self._pending_count >= _MAX_PENDING_COUNT:
            raise _build_rate_limit_error(1)
        self._pending_count += 1
        try:
            return await asyncio.wrap_future(self._executor.submit(function))
        finally:
            self._pending_count -= 1

    async def verify_password(self, request: Request, name: str, password: str) -> str:
        throttle_key = name, request.client.host if request.client else ""
        if wait_s := self._throttle.get_backoff_s(*throttle_key):
            raise _build_rate_limit_error(math.ceil(wait_s))
        self._throttle.record_attempt(*throttle_key)
        if account_name := await self.run_serially(
            lambda: self._accounts.verify_password(name, password)
        ):
            self._throttle.record_success(*throttle_key)
            return account_name
        raise HTTPException(HTTPStatus.UNAUTHORIZED, "The name or the password is wrong.")


def _build_rate_limit_error(wait_s: int) -> HTTPException:
    message = f"Too many tries. Wait {wait_s} s and try again."
    return HTTPException(HTTPStatus.TOO_MANY_REQUESTS, message, {"Retry-After": str(wait_s)})


def build_router(context: DashboardContext) -> APIRouter:
    router = APIRouter(include_in_schema=False)  # Scripts use keys; these are for the pages.
    accounts, record, password_worker = context.accounts, context.record, _PasswordWorker(context)

    def try_write_audit_entry(actor: str, action: str) -> None:
        with suppress(RecordUnavailable):  # Sign-in must not fail: Stop depends on it.
            write_audit_entry(record, actor, action)

    def require_other_account(name: str, actor: str) -> str:
        if name.lower() == actor.lower():
            raise StimloopError("Another operator must do this to your account.")
        return name

    async def start_login_session(
        request: Request, response: Response, name: str, action: str
    ) -> None:
        set_auth_cookie(
            request, response, await password_worker.run_serially(lambda: accounts.sign_in(name))
        )
        asyncio.get_running_loop().run_in_executor(None, try_write_audit_entry, name, action)

    @router.post(SIGN_IN_PATH)
    async def sign_in(request: Request, response: Response, body: Credentials) -> None:
        name = await password_worker.verify_password(request, body.name.strip(), body.password)
        await start_login_session(request, response, name, "signed in")

    @router.post("/api/account/sign-out")
    def sign_out(request: Request, response: Response) -> None:
        accounts.sign_out(request.cookies.get(request.state.cookie_name, ""))
        response.delete_cookie(request.state.cookie_name)

    @router.post("/api/account/password")
    async def change_own_password(
        request: Request, response: Response, body: PasswordChange, actor: SignedIn
    ) -> None:
        await password_worker.verify_password(request, actor, body.current)
        await password_worker.run_serially(lambda: accounts.set_password(actor, body.password))
        await start_login_session(request, response, actor, "changed their password")

    @router.post("/api/account/key")
    def create_api_key(request: Request, actor: SignedIn) -> ApiKeyResponse:
        if not request.state.person.has_account:
            raise StimloopError("A key belongs to an account. Sign in with one.")
        write_audit_entry(record, actor, "made an API key")
        return ApiKeyResponse(key=accounts.sign_in(actor, as_key=True))

    @router.post("/api/accounts")
    async def add_account(new_account: NewAccount, actor: Operator) -> Account:
        await password_worker.run_serially(lambda: accounts.add_account(new_account))
        await asyncio.to_thread(
            try_write_audit_entry, actor, f"added the {new_account.role} {new_account.name}"
        )
        return Account(name=new_account.name, role=new_account.role)

    @router.patch("/api/accounts/{name}")
    async def update_account(name: Name, change: AccountChange, actor: Operator) -> None:
        def apply_change() -> None:
            if change.role:
                accounts.set_role(require_other_account(name, actor), change.role)
                try_write_audit_entry(actor, f"gave {name} the role of {change.role}")
            if change.password:
                accounts.set_password(require_other_account(name, actor), change.password)
                try_write_audit_entry(actor, f"set the password of {name}")

        await password_worker.run_serially(apply_change)

    @router.delete("/api/accounts/{name}")
    def remove_account(name: Name, actor: Operator) -> None:
        accounts.remove_account(require_other_account(name, actor))
        try_write_audit_entry(actor, f"removed the account {name}")

    @router.get("/account")
    def render_account_page(request: Request, changed: bool = False) -> Response:
        template_context = {
            "accounts": accounts.list_accounts(),
            "min_password_length": MIN_PASSWORD_LENGTH,
            "changed": changed,
        }
        return render_page(request, "accounts/account.html", **template_context)

    return router

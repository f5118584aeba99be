"""FastAPI dependencies that read the account that `AuthMiddleware` stored on the request."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException
from starlette.requests import HTTPConnection

OPERATOR_REQUIRED_MESSAGE = "A viewer can look and press Stop. Ask an operator to do this."


async def _get_username(request: HTTPConnection) -> str:
    return str(request.state.person.name)


async def _require_operator(request: HTTPConnection) -> str:
    if not request.state.person.may_operate:
        raise HTTPException(HTTPStatus.FORBIDDEN, OPERATOR_REQUIRED_MESSAGE)
    return await _get_username(request)


SignedIn = Annotated[str, Depends(_get_username)]
Operator = Annotated[str, Depends(_require_operator)]

"""Maps an object's version to the HTTP headers ETag and If-Match (RFC 9110)."""

from typing import Annotated

from fastapi import Depends, Header, Response


async def _parse_if_match(
    if_match: Annotated[
        str | None, Header(description="The ETag, or the `version`, of the object as you read it.")
    ] = None,
) -> str | None:
    if if_match in (None, "*"):
        return None
    # A proxy that compresses responses marks their ETags as weak.
    return if_match.removeprefix("W/").strip('"')


ExpectedVersion = Annotated[str | None, Depends(_parse_if_match)]


def set_etag(response: Response, version: str) -> None:
    response.headers["ETag"] = f'"{version}"'

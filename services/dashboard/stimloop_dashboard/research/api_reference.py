"""Customises the OpenAPI document, and flattens it for the API reference page."""

from typing import Any, NamedTuple

from fastapi import FastAPI

Json = dict[str, Any]

API_DESCRIPTION = (
    "Send `Authorization: Bearer KEY`, with an account's API key, which can read and press Stop, "
    "or with the token in stimloop's link, which can do all that an operator can."
)
_ERROR_DESCRIPTIONS = {
    "4XX": "401: not signed in. 403: not allowed. 404: not found. 409: refused. "
    "412: changed since the version in If-Match. 422: malformed. 428: If-Match is required.",
    "503": "The state store or the record does not answer.",
}
_ERROR_SCHEMA = {
    "title": "Failure",
    "type": "object",
    "required": ["detail"],
    "properties": {"detail": {"type": "string", "description": "What is wrong, in words."}},
}


class Field(NamedTuple):
    name: str
    type_name: str
    description: str
    required: bool


class Operation(NamedTuple):
    method: str
    path: str
    description: str
    parameters: list[Field]
    body: str
    response: str


def customize_openapi(app: FastAPI) -> None:
    """Add the bearer scheme of `AuthMiddleware`, and replace FastAPI's error schema with ours."""
    generate_default = app.openapi

    def build_openapi() -> Json:
        if app.openapi_schema:
            return app.openapi_schema
        document = generate_default()
        document["security"] = [{"key": []}]
        components = document["components"]
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        components["schemas"]["Failure"] = _ERROR_SCHEMA
        del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
        content = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
        for methods in document["paths"].values():
            for operation in methods.values():
                operation["responses"].pop("422", None)
                for status, description in _ERROR_DESCRIPTIONS.items():
                    operation["responses"][status] = {
                        "description": description,
                        "content": content,
                    }
        return document

    app.openapi = build_openapi  # type: ignore[method-assign]


def group_operations(document: Json) -> dict[str, list[Operation]]:
    """Group the operations of `document` by the first path segment after /api."""
    groups: dict[str, list[Operation]] = {}
    for path, methods in sorted(document["paths"].items()):
        for method, operation in methods.items():
            parameters = [
                Field(
                    parameter["name"],
                    _describe_type(parameter["schema"]),
                    parameter.get("description", ""),
                    parameter["required"],
                )
                for parameter in operation.get("parameters", ())
            ]
            description = operation.get("description", operation["summary"])
            body, response = (
                operation.get("requestBody", {}),
                next(iter(operation["responses"].values())),
            )
            groups.setdefault(path.removeprefix("/api").split("/")[1], []).append(
                Operation(
                    method.upper(),
                    path,
                    description,
                    parameters,
                    _describe_content(body),
                    _describe_content(response),
                )
            )
    return groups


def describe_schemas(document: Json) -> dict[str, tuple[str, list[Field]]]:
    """Map each schema's name to its description and its fields."""
    return {
        name: (
            schema.get("description", "") if "properties" in schema else _describe_type(schema),
            [
                Field(
                    key,
                    _describe_type(f),
                    f.get("description", ""),
                    key in schema.get("required", ()),
                )
                for key, f in schema.get("properties", {}).items()
            ],
        )
        for name, schema in sorted(document["components"]["schemas"].items())
    }


def _describe_content(message: Json) -> str:
    """Describe the body type of `message`, an OpenAPI request body or response."""
    return " or ".join(
        _describe_type(content["schema"]) if content.get("schema") else media_type
        for media_type, content in message.get("content", {}).items()
    )


def _describe_type(schema: Json) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_describe_type, choices))
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return " or ".join(f"“{value}”" for value in values)
    if schema.get("items"):
        return f"list of {_describe_type(schema['items'])}"
    return str(schema.get("type", "anything"))

"""Enumerates the dashboard's routes, including those that OpenAPI omits."""

import re
from unittest.mock import MagicMock

from fastapi.routing import iter_route_contexts

from stimloop_dashboard.app import ROUTER_FACTORIES
from stimloop_dashboard.control_api import build_control_router


def iter_routes():
    """Yield each route's method (None for a WebSocket) and path pattern."""
    for prefix, build in (
        ("/api", build_control_router),
        *(("", build) for build in ROUTER_FACTORIES),
    ):
        for route in iter_route_contexts(build(MagicMock()).routes):
            for method in route.methods or [None]:
                yield method, prefix + route.path


def fill_path_parameters(path, station="east", patient="P1", session="s1"):
    values = {"stations": station, "patients": patient, "sessions": session}
    return re.sub(r"(\w*)/{[^}]+}", lambda m: f"{m[1]}/{values.get(m[1], '1')}", path)

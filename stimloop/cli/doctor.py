"""`stimloop doctor`."""

from typing import Annotated

import typer

from stimloop.cli import options
from stimloop.cli.output import print_json, print_line


def diagnose_installation(
    source: Annotated[
        str | None, typer.Option(help="The source to try; camera 0 by default.")
    ] = None,
    relay: Annotated[str | None, typer.Option(help="The relay to try.")] = None,
    broker: options.Broker = None,
    redis: options.Redis = None,
    as_json: options.AsJson = False,
) -> None:
    """Check the camera, pose model, broker, state store and relay. Exits with 1 if one fails."""
    from stimloop.live.diagnostics import run_diagnostics
    from stimloop_core.settings import load_settings

    results = []
    for result in run_diagnostics(
        load_settings(source=source, relay=relay, broker=broker, redis=redis)
    ):
        results.append(result)
        if not as_json:
            print_line(f"{'ok' if result.ok else 'FAILED':<7}{result.name:<13}{result.detail}")
    is_healthy = all(result.ok for result in results)
    if as_json:
        print_json({"ok": is_healthy, "checks": [result._asdict() for result in results]})
    raise typer.Exit(0 if is_healthy else 1)

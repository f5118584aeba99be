"""`stimloop service`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from stimloop.cli import options


class Service(StrEnum):
    capture = "capture"
    features = "features"
    classifier = "classifier"
    trigger = "trigger"
    dashboard = "dashboard"


def run_service(
    name: Service,
    station: Annotated[
        str | None, Option(metavar="A,B", help="Its stations; by default a share of all.")
    ] = None,
    broker: options.Broker = None,
    redis: options.Redis = None,
    metrics_port: Annotated[int | None, Option(help="For /health and /metrics.")] = None,
    supervised: Annotated[bool, Option("--supervised", hidden=True)] = False,
) -> None:
    """Run one service."""
    if supervised:
        from stimloop.launcher.parent_watchdog import exit_with_launcher

        exit_with_launcher()
    import logging
    import os
    from importlib import import_module

    from stimloop_core.settings import load_settings

    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {name} %(message)s")
    # OpenCV would log two warnings at each retry of an absent camera. Its errors are still logged.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
    settings = load_settings(
        stations=station, broker=broker, redis=redis, metrics_port=metrics_port
    )
    serve = import_module(f"stimloop_{name}.service").serve
    if name is Service.capture:
        from stimloop.simulator.kinds import simulate_source

        serve(settings, simulate_source)
    else:
        serve(settings)

"""Request times against the record's size: `python -m benchmarks.pages [PATTERN]`.

Every GET route of the dashboard, and a clinic's daily writes, are timed in this process, in CPU
time, on three records of simulated sessions. PATTERN selects the requests that contain it.
"""

import gc
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import httpx

from benchmarks import records
from benchmarks.records import FIRST_PATIENT
from harness.dashboard import factories
from harness.dashboard.in_process import Dashboard, SendRequest, open_dashboard
from harness.dashboard.stored_sessions import TANGO
from harness.research.constant_model import build_constant_model
from harness.servers import wait_until
from harness.stack import run_stimloop
from stimloop_core.models.registry import get_model_path
from stimloop_dashboard.context import DashboardContext


class RecordSize(NamedTuple):
    patient_count: int
    session_count: int
    """Of the patient whose pages are requested. The others have the baseline number."""
    session_s: int
    """Of the session whose pages are requested. The others are short."""
    max_time_ratio: float
    """The limit on a request's time, as a multiple of its time on the baseline record."""


BASELINE_SIZE = RecordSize(50, 20, 360, 1)
SIZES = {
    "usual": BASELINE_SIZE,
    "wide": RecordSize(500, 20, 360, 2),
    "deep": RecordSize(50, 200, 3600, 15),
}
HOUR_LIMIT_MB = 60
SESSION, MODEL = f"{FIRST_PATIENT}-long", "constant"
FULL_EXPORT_PATH = "/api/export"
"""Its time must grow with the record. `benchmarks.commands` times the same code, with samples."""
MIN_TIMED_MS, SLOW_MS = 5, 100
ROUND_COUNT = 3
"""The records are interleaved, since a shared core's speed can halve at any moment."""


def populate_record(context: DashboardContext, size: RecordSize) -> float:
    """Return the size of the long session, in megabytes."""
    record, file = context.record, context.settings.home / "record.sqlite"
    with records.disable_fsync(record):
        records.add_first_patient(record)
        records.add_sessions(record, range(BASELINE_SIZE.session_count))
        records.copy_first_patient(record, size.patient_count)
        records.add_sessions(record, range(BASELINE_SIZE.session_count, size.session_count))
    before = file.stat().st_size
    with records.disable_fsync(record):
        records.add_long_session(record, SESSION, size.session_s)
    model = get_model_path(context.settings, MODEL)
    model.parent.mkdir(exist_ok=True)
    model.write_text(build_constant_model(0.9).model_dump_json())
    model.with_suffix(".html").write_text("<p>Its report.")
    return (file.stat().st_size - before) / 1e6


def build_read_urls(dashboard_client: Dashboard, video: bytes) -> dict[str, str]:
    """Return a URL for each GET route, and for searches with the same results in every record."""
    job = dashboard_client.send_request(
        "POST", f"/api/jobs/upload?exercise={TANGO}", content=video
    ).json()["id"]
    wait_until(
        lambda: dashboard_client.send_request("GET", f"/api/jobs/{job}").json()["state"] == "done",
        300,
    )
    [event, *_] = dashboard_client.context.record.list_stimulations(SESSION)
    queries = {
        "/api/patients/{code}/progress": f"?exercise={TANGO}",
        "/api/sessions/{id}/stimulation": f"?repetition={event.id}",
        "/api/sessions/{id}/export": "?samples=false",
        "/api/patients/{code}/export": "?samples=false",
    }

    def build_url(path: str) -> str:
        names = {"code": FIRST_PATIENT, "station": "main", "name": MODEL, "trial": records.TRIAL}
        names["id"] = job if "/jobs/" in path else SESSION
        return re.sub(r"{(\w+)}", lambda name: names[name[1]], path) + queries.get(path, "")

    searches = [
        f"/sessions?patient={FIRST_PATIENT}",
        f"/audit?patient={FIRST_PATIENT}",
        "/patients?search=P0049",
    ]
    return {
        path: build_url(path)
        for path in dashboard_client.paths + searches
        # `benchmarks.trial_pages` times the routes that list a whole trial.
        if path not in (FULL_EXPORT_PATH, "/api/kits/{kit_id}/file")
        and ("/trials" not in path or path.endswith("/lock"))
    }


def time_daily_writes(dashboard_client: Dashboard, day_index: int) -> dict[str, float]:
    """The CPU ms of each write. Arm and the pulse button need a trigger: see `benchmarks.stack`."""
    durations_ms = {}

    def time_write(method: str, path: str, **body: object) -> httpx.Response:
        start_time = time.process_time()
        response = dashboard_client.send_request(method, path.format(**names), json=body)
        durations_ms[f"{method} {path}"] = 1000 * (time.process_time() - start_time)
        return response

    names = {
        "code": FIRST_PATIENT,
        "id": SESSION,
        "station": "main",
        "other": records.format_patient_code(day_index + 1),
    }
    patient, station = "/api/patients/{code}", "/api/stations/{station}"
    time_write("POST", "/api/patients", code=f"NEW{day_index}")
    time_write("PUT", patient, notes=f"Day {day_index}", trial=records.TRIAL)
    time_write(
        "PUT",
        f"{patient}/prescription",
        **factories.make_prescription(dose={"per_day": 700 + day_index}),
    )
    time_write("POST", f"{patient}/programme", exercise=TANGO, repetitions=30 + day_index)
    time_write("PUT", f"{patient}/schedule", days_a_week=3)
    time_write("POST", f"{patient}/scores", scale="FMA", value=day_index)
    time_write("POST", f"{patient}/dose/confirm-dates")
    # Practice, since the hour's session exceeds the daily dose.
    start_body = {"patient": FIRST_PATIENT, "exercise": TANGO, "source": "simulator"}
    start_response = time_write("POST", f"{station}/session", **start_body, practice=True)
    session_body = {"session": start_response.json()["session"]}
    time_write("PUT", f"{station}/mirrored", **session_body, mirrored=True)
    time_write(
        "PUT", f"{station}/ear-check", **session_body, impedance_kohm=9, perception_ma=1, pain_ma=3
    )
    time_write("PUT", f"{station}/own-limits", **session_body)
    time_write("POST", f"{station}/end", **session_body)
    time_write("POST", "/api/sessions/{id}/tolerability", discomfort=2)
    time_write("PUT", "/api/sessions/{id}/visit", label=f"Week {day_index}")
    event = dashboard_client.context.record.list_stimulations(SESSION)[day_index]
    assert event.verdict
    span = {"start": event.verdict.start, "end": event.verdict.end}
    time_write("PUT", "/api/sessions/{id}/labels", repetition=event.id, success=True, **span)
    # As the recorder would, for which an erasure waits.
    store = dashboard_client.context.store
    store.trim_journal(store.read_journal(1000)[-1][0])
    time_write("PUT", "/api/patients/{other}/archived", archived=True)
    time_write("POST", "/api/patients/{other}/erase", code=names["other"])
    return durations_ms


def time_read_ms(send_request: SendRequest, url: str) -> float:
    """The first request fills caches, which the records share. A slow one has no need of that."""
    durations_ms: list[float] = []
    while sum(durations_ms[1:]) < MIN_TIMED_MS and sum(durations_ms) < SLOW_MS:
        start_time = time.process_time()
        send_request("GET", url)
        durations_ms.append(1000 * (time.process_time() - start_time))
    return median(durations_ms[1:] or durations_ms)


def measure_requests(
    dashboards: list[Dashboard], video: bytes, pattern: str
) -> Iterator[tuple[str, list[Any]]]:
    """Yield each request's name and rounds. A round holds its time on each record."""
    urls = [build_read_urls(client, video) for client in dashboards]
    for path in filter(lambda path: pattern in f"GET {path}", urls[0]):
        requests = [
            (client.send_request, client_urls[path])
            for client, client_urls in zip(dashboards, urls, strict=True)
        ]
        yield (
            f"GET {path}",
            [[time_read_ms(*turn) for turn in requests] for _ in range(ROUND_COUNT)],
        )
    writes = defaultdict(list)
    for day_index in range(ROUND_COUNT + 1):
        days = [time_daily_writes(client, day_index) for client in dashboards]
        for request in days[0]:
            writes[request].append([durations_ms[request] for durations_ms in days])
    yield from ((request, rounds[1:]) for request, rounds in writes.items() if pattern in request)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as exit_stack:
        video = Path(directory, "upload.mp4")
        run_stimloop("simulate", video, "--seconds", 5).check_returncode()
        dashboards = [
            exit_stack.enter_context(open_dashboard(Path(directory, name))) for name in SIZES
        ]
        for (name, size), client in zip(SIZES.items(), dashboards, strict=True):
            size_mb = populate_record(client.context, size)
            [(sessions,)] = client.context.record.fetch_rows("SELECT count(*) FROM sessions")
            print(
                f"{name}: {size.patient_count} patients, {sessions:,} sessions. One of "
                f"{size.session_s // 60} min has "
                f"{len(client.context.record.list_stimulations(SESSION)):,} repetitions "
                f"and takes {size_mb:.1f} MB."
            )
        gc.collect()
        gc.freeze()  # As the service does at its start.
        print(f"{'CPU ms':48}   usual    wide    deep  wide ×  deep ×")
        over_limit = ["an hour's size"] * (size_mb > HOUR_LIMIT_MB)
        for request, rounds in measure_requests(
            dashboards, video.read_bytes(), "".join(sys.argv[1:])
        ):
            ratios = [median(times[n] / times[0] for times in rounds) for n in range(len(SIZES))]
            columns = [*map(median, zip(*rounds, strict=True)), *ratios[1:]]
            print(f"{request:48}" + "".join(f"{value:8.1f}" for value in columns), flush=True)
            if any(r > size.max_time_ratio for r, size in zip(ratios, SIZES.values(), strict=True)):
                over_limit.append(request)
    sys.exit(f"Over the limit: {', '.join(over_limit)}." if over_limit else 0)


if __name__ == "__main__":
    main()

"""Writes a data directory and a backup by operating a real `stimloop clinic` on the simulator."""

import json
import os
import shutil
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

import paho.mqtt.client as mqtt
import psutil

import stimloop
from tests.released.archive import FIXTURE_DIRECTORY, PASSWORDS
from tests.released.processes import run_command, start_clinic, wait_until

STATION_PATH = "/api/stations/gym"
SETTINGS = 'stations = ["gym"]\nexercise = "squat"\nmirrored = true\nrelay = "virtual"\n'
CLEAR_SCREENING = {"implants": False, "arrhythmia": False, "ear_skin_damage": False}
PRESCRIPTION = {
    "screening": CLEAR_SCREENING,
    "electrode": {"ear": "left", "site": "tragus", "kind": "gel"},
    "dose": {"min_interval_s": 1.3, "per_minute": 25, "per_session": 40, "per_day": 50},
}
BLINDED = PRESCRIPTION | {"mode": "blinded"}
MANUAL = PRESCRIPTION | {"mode": "manual", "dose": {"per_day": 1}}
# Patient code: (details, prescription).
PATIENTS = {
    "P01": (
        {"affected_side": "left", "height_m": 1.72, "notes": 'Zoë\'s <b>, "cane"'},
        PRESCRIPTION,
    ),
    "P02": ({"trial": "pilot"}, BLINDED),
    "P03": ({"trial": "pilot"}, BLINDED),
    "P04": ({}, BLINDED),
    "P05": ({"trial": "open-label"}, PRESCRIPTION | {"mode": "adaptive"}),
    "P06": ({}, PRESCRIPTION | {"screening": CLEAR_SCREENING | {"arrhythmia": True}}),
    "P07": ({"notes": "Moved away"}, PRESCRIPTION),
    "Mixed-Case.8": ({"affected_side": "both"}, MANUAL),
    "P09": ({}, None),
    "ERASED-BEFORE": ({}, PRESCRIPTION),
    "ERASED-AFTER": ({"notes": "Erased after the backup"}, PRESCRIPTION),
}


def add_patients(clinic, home):
    for code, (details, prescription) in PATIENTS.items():
        clinic.send_request("POST", "/api/patients", {"code": code, **details})
        if prescription:
            clinic.send_request("PUT", f"/api/patients/{code}/prescription", prescription)
    tango = {"exercise": "tango-backward-step", "level": "standard"}
    for code, assignment in [
        ("P01", tango | {"repetitions": 12}),
        ("P01", {"exercise": "knee-bend", "level": "deep", "repetitions": 8}),
        ("P02", {"exercise": "gait-strides", "repetitions": 30}),
        ("P03", {"exercise": "gait-strides", "repetitions": 30}),
        ("P04", {"exercise": "gait-strides", "repetitions": 30}),
        ("P05", {"exercise": "squat"}),
        ("P09", tango | {"model": "stimloop-recipe"}),
    ]:
        clinic.send_request("POST", f"/api/patients/{code}/programme", assignment)
    for code, value, visit, day in [
        ("P01", 31, "pre", "2026-01-02"),
        ("P01", 39.5, "post", "2026-01-05"),
        ("P02", 28, "pre", "2026-01-02"),
    ]:
        score = {"scale": "FMA", "value": value, "visit": visit, "day": day}
        clinic.send_request("POST", f"/api/patients/{code}/scores", score)
    clinic.send_request("PUT", "/api/patients/P01/schedule", {"days_a_week": 3})
    clinic.send_request("PUT", "/api/patients/P07/archived", {"archived": True})
    clinic.send_request("PUT", "/api/models/stimloop-recipe/use")
    allocation_file = home.parent / "allocation.csv"
    allocation_file.write_text("patient,arm\nP02,sham\nP03,paired\nP04,paired\n")
    run_command(home, "trial", "import", "pilot", allocation_file, "--by", "statistician")
    for trial in ("pilot", "open-label"):
        clinic.send_request("PUT", f"/api/trials/{trial}/lock", {"locked": True})


def start_session(clinic, patient, exercise, **options):
    body = {"patient": patient, "exercise": exercise, "source": "simulator", **options}
    return clinic.send_request("POST", f"{STATION_PATH}/session", body).json()["session"]


def wait_for_events(clinic, session, count, outcomes=("delivered",)):
    def read_events():
        response = clinic.client.get(f"/api/sessions/{session}/stimulations")
        events = response.json() if response.is_success else []
        return sum(event["stimulation"] in outcomes for event in events) >= count and events

    return wait_until(read_events)


def end_session(clinic, session):
    clinic.send_request("POST", f"{STATION_PATH}/end", {"session": session})
    wait_until(lambda: clinic.client.get(f"/api/sessions/{session}").json().get("state") == "ended")


def record_camera_session(clinic):
    """Own limits, a prescription change between pulses, an adverse event, and labels."""
    session = start_session(clinic, "P01", "tango-backward-step", visit="pre")
    limits = {"session": session, "limits": {"long_enough": 0.3}}
    clinic.send_request("PUT", f"{STATION_PATH}/own-limits", limits)
    ear_check = {"session": session, "impedance_kohm": 12, "perception_ma": 0.8, "pain_ma": 2.5}
    clinic.send_request("PUT", f"{STATION_PATH}/ear-check", ear_check)
    clinic.arm_station()
    wait_for_events(clinic, session, 1)
    changed = PRESCRIPTION | {"mode": "sham", "stimulator": {"frequency_hz": 10}}
    clinic.send_request("PUT", "/api/patients/P01/prescription", changed)
    wait_until(lambda: clinic.read_station()["setup"]["mode"] == "sham")
    wait_until(lambda: not clinic.read_station()["armed"])
    pulse_count = sum(e["stimulation"] == "delivered" for e in wait_for_events(clinic, session, 1))
    clinic.arm_station()
    events = wait_for_events(clinic, session, pulse_count + 1)
    clinic.send_request("POST", f"{STATION_PATH}/adverse-event", {"what": "Dizzy after a pulse"})
    rating = {"discomfort": 3, "note": "Tingling"}
    clinic.send_request("POST", f"/api/sessions/{session}/tolerability", rating)
    end_session(clinic, session)
    span = {key: events[0]["verdict"][key] for key in ("start", "end", "side")}
    for rater, label in [
        ("rater-a", span | {"repetition": events[0]["id"], "success": True}),
        ("rater-b", span | {"repetition": events[0]["id"], "success": False}),
        ("rater-a", {"start": 0.1, "end": 0.6, "success": None}),
    ]:
        clinic.send_request("PUT", f"/api/sessions/{session}/labels?rater={rater}", label)


def record_armed_session(clinic, patient, exercise, **options):
    session = start_session(clinic, patient, exercise, **options)
    clinic.arm_station()
    wait_for_events(clinic, session, 1)
    end_session(clinic, session)


def record_practice_session(clinic, patient, exercise, **options):
    session = start_session(clinic, patient, exercise, practice=True, **options)
    [event, *_] = wait_for_events(clinic, session, 1, outcomes=("withheld",))
    end_session(clinic, session)
    return session, event


def record_manual_session(clinic):
    """An EMG session with one manual pulse, which is the patient's whole daily dose."""
    session = start_session(clinic, "Mixed-Case.8", "strong-effort")
    clinic.arm_station()
    clinic.send_request("POST", f"{STATION_PATH}/pulse")
    wait_for_events(clinic, session, 1)
    end_session(clinic, session)


def record_uncopied_session(clinic, home):
    """Suspends the dashboard, so that two pulses and an adverse event stay in the journal."""
    with stimloop.subscribe(broker=read_broker_url(home)) as events:
        start_session(clinic, "P02", "gait-strides", visit="post")
        clinic.arm_station()
        children = psutil.Process(clinic.process.pid).children()
        [dashboard] = [child for child in children if "dashboard" in child.cmdline()]
        os.kill(dashboard.pid, signal.SIGSTOP)
        pulses = (e for e in events if e.kind == "stimulation" and e.stimulation == "delivered")
        next(pulses), next(pulses)
        run_command(home, "stop", "--station", "gym", "--adverse", "Headache", "--by", "therapist")
        next(event for event in events if event.kind == "arming" and event.adverse)
    clinic.kill_processes()


def read_broker_url(home):
    return json.loads((home / "running" / "gym.json").read_text())["broker"]


@contextmanager
def collect_messages(home):
    """Yields a dictionary that fills with the latest raw payload of each topic and kind."""
    messages, url = {}, urlsplit(read_broker_url(home))

    def store_message(_client, _userdata, message):
        payload = json.loads(message.payload)
        if payload.get("tracking") in (None, "ok"):
            key = message.topic, payload.get("kind", ""), bool(payload.get("game"))
            messages[key] = {"topic": message.topic, "payload": message.payload.decode()}

    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.username_pw_set(url.username, url.password)
    client.on_message = store_message
    client.connect(url.hostname, url.port)
    client.subscribe("stimloop/v1/#")
    client.loop_start()
    yield messages
    client.loop_stop()


def erase_patient(clinic, code):
    clinic.send_request("POST", f"/api/patients/{code}/erase", {"code": code})


def write_data_directory(home, backup_file):
    """Returns the API key of the viewer account, and the messages seen on the broker."""
    (home / "stimloop.toml").write_text(SETTINGS)
    run_command(home, "exercises", "add", FIXTURE_DIRECTORY / "knee-bend.toml")
    for name, role in [("therapist", "operator"), ("monitor", "viewer")]:
        run_command(home, "accounts", "add", name, "--role", role, stdin_text=PASSWORDS[name])
    api_key = run_command(home, "accounts", "key", "monitor").strip()
    # A session of an unregistered patient, whose setup holds an EMG decoder.
    run_command(home, "demo", "--exercise", "hold-gesture", "--seconds", "4", "--headless")
    with start_clinic(home) as clinic:
        add_patients(clinic, home)
        with collect_messages(home) as messages:
            record_camera_session(clinic)
            record_practice_session(clinic, "P09", "tango-backward-step", model="stimloop-recipe")
            session, event = record_practice_session(clinic, "P06", "squat")
            label = {key: event["verdict"][key] for key in ("start", "end", "success")}
            label |= {"repetition": event["id"], "scores": {"amplitude": 2}}
            clinic.send_request("PUT", f"/api/sessions/{session}/labels?rater=rater-a", label)
            record_manual_session(clinic)
            for code in ("P02", "P03", "ERASED-BEFORE", "ERASED-AFTER"):
                record_armed_session(clinic, code, "gait-strides", visit="pre")
        unblinding = ["--patient", "P03", "--why", "Fainted", "--by", "physician"]
        run_command(home, "trial", "unblind", "pilot", *unblinding)
        erase_patient(clinic, "ERASED-BEFORE")
        run_command(home, "backup", backup_file)
        erase_patient(clinic, "ERASED-AFTER")
        record_uncopied_session(clinic, home)
    for name in ("logs", "running"):
        shutil.rmtree(home / name)
    return api_key, [messages[key] for key in sorted(messages)]

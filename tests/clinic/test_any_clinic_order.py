"""No order of edits, starts, restarts and storage losses exceeds the stored prescription.

The record, state store, supervisor, recorder and trigger are real. The test advances the clock,
and judges each order at the relay against its own copy of the prescriptions.
"""

import itertools
import sqlite3
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from harness.dashboard import factories
from stimloop_clinic import start_requests
from stimloop_clinic.adverse_events import (
    AdverseEventReport,
    list_adverse_events,
    report_adverse_event,
)
from stimloop_clinic.context import open_clinic
from stimloop_clinic.lookup import require_patient
from stimloop_clinic.patients import editing
from stimloop_clinic.patients.store import Patient
from stimloop_clinic.session_start import start_session
from stimloop_clinic.storage.recorder import Recorder
from stimloop_clinic.supervisor import Supervisor
from stimloop_core.errors import StimloopError
from stimloop_core.running import clock
from stimloop_core.settings import load_settings
from stimloop_core.state import keys
from stimloop_core.state.setups import end_session, read_setup, write_setup
from stimloop_core.state.store import Change
from stimloop_core.station.dose import DAY_S
from stimloop_core.station.prescription import Prescription
from stimloop_core.station.setup import Source
from stimloop_dashboard.station.session_start import Begin, start_requested_session
from tests.trigger.trigger_harness import EXERCISE, TriggerHarness

pytestmark = pytest.mark.slow

CODES = ("P1", "P2")
PATIENTS = st.sampled_from(CODES)
PERMISSIVE = factories.make_prescription(mode="paired", dose={"per_day": 800})


class ClinicMachine(RuleBasedStateMachine):
    def __init__(self, directory, totals):
        super().__init__()
        self.totals, self.cleanup, self.counter = totals, ExitStack(), itertools.count()
        self.home = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=directory)))
        clinic = open_clinic(load_settings(home=self.home), may_be_new=True)
        self.context = self.cleanup.enter_context(clinic)
        self.store, self.record = self.context.store, self.context.record
        self.harness = TriggerHarness(self.store, source=None)
        self.harness.on_order = self.check_order
        self.cleanup.enter_context(patch.object(clock, "now", lambda: self.harness.now))
        self.prescriptions, self.archived_codes, self.sessions = {}, set(), []
        self.pulse_times = {code: [] for code in CODES}
        self.acknowledged_events = {}
        self.restart_dashboard()
        for code in CODES:
            editing.register_patient(self.context, Patient(code=code), "test")
            self.change_prescription(code, "paired", per_day=4, has_implant=False)

    def teardown(self):
        self.cleanup.close()

    def check_order(self, order):
        code, now = self.harness.setup.patient.upper(), self.harness.t  # Source time is true time.
        prescription = self.prescriptions[code]
        assert not prescription.screening.implants and code not in self.archived_codes
        assert order.sham == (prescription.mode == "sham")
        recent_count = sum(now - time < DAY_S for time in self.pulse_times[code])
        assert recent_count < prescription.dose.per_day
        self.pulse_times[code].append(now)
        self.totals["pulses"] += 1

    def poll_trigger(self):
        """Act as the runner: renew the lease, and forward a new setup."""
        harness = self.harness
        self.store.commit(Change(put={keys.lease("trigger", harness.station): harness.replica}))
        if (setup := read_setup(self.store, harness.station)) and setup != harness.setup:
            harness.setup = setup
            harness.feed_messages(setup)
        harness.send_sample()
        harness.poll()

    @initialize(code=PATIENTS)
    def start_first_session(self, code):
        """Without a session, most generated sequences could give no pulse and no adverse event."""
        self.run_session(code, "page", uses_file=False, step_count=0)

    def get_version(self, code):
        return require_patient(self.record, code).version

    @rule(
        code=PATIENTS,
        mode=st.sampled_from(["paired", "sham"]),
        per_day=st.integers(2, 9),
        has_implant=st.sampled_from([False, False, False, True]),
    )
    def change_prescription(self, code, mode, per_day, has_implant):
        fields = factories.make_prescription(mode=mode, dose={"per_day": per_day})
        fields["screening"]["implants"] = has_implant
        self.prescriptions[code] = prescription = Prescription(**fields)
        editing.update_prescription(
            self.context, code, prescription, "test", self.get_version(code)
        )

    @rule(code=PATIENTS, is_archived=st.sampled_from([False, False, True]))
    def set_archived(self, code, is_archived):
        editing.set_archived(self.context, code, is_archived, "test", self.get_version(code))
        self.archived_codes = self.archived_codes - {code} | ({code} if is_archived else set())

    @rule(
        code=PATIENTS,
        entry_point=st.sampled_from(["page", "run", "session start", "state store"]),
        uses_file=st.booleans(),
        step_count=st.integers(0, 5),
    )
    def run_session(self, code, entry_point, uses_file, step_count):
        station = self.harness.station
        self.end_current_session()
        setup = factories.make_setup(station=station, session=f"s{next(self.counter)}")
        setup.source = Source(kind="camera", location="0")
        setup.prescription = Prescription(patient=code.lower(), **PERMISSIVE)
        options = {"use_stored_prescription": not uses_file}
        with suppress(StimloopError):
            if entry_point == "page":
                choices = Begin(patient=code, exercise=EXERCISE.name, source="camera")
                setup = start_requested_session(self.context, station, choices, "test")
            elif entry_point == "run":
                start_session(self.context, setup, "test", **options)
            elif entry_point == "session start":
                with patch.object(start_requests, "time", self.build_polling_clock()):
                    start_requests.request_session_start(self.store, setup, "test", **options)
            else:
                write_setup(self.store, setup)
            self.sessions.append((code, setup.session))
        self.arm_and_step(True, step_count)

    def build_polling_clock(self):
        """The dashboard polls while the command waits."""
        methods = {"monotonic": lambda: 0, "sleep": lambda _: self.supervisor.poll()}
        return type("Clock", (), methods)

    @rule()
    def end_current_session(self):
        with suppress(StimloopError):
            end_session(self.store, self.harness.station)
        self.poll_trigger()

    @rule(is_dashboard_up=st.booleans(), step_count=st.integers(1, 5))
    def arm_and_step(self, is_dashboard_up, step_count):
        for _ in range(2):  # A replaced prescription needs a second clearance.
            self.poll_trigger()
            if is_dashboard_up:
                self.supervisor.poll()
        if self.store.get(keys.arming(self.harness.station)) != [None]:
            self.harness.send("arm")
        self.poll_trigger()
        self.perform_steps(step_count)

    @rule(step_count=st.integers(1, 3))
    def perform_steps(self, step_count):
        """With no poll first, so the trigger may not have received the latest change."""
        for _ in range(step_count):
            self.harness.perform_step()

    @rule()
    def copy_journal(self):
        self.recorder.flush()

    @rule()
    def restart_dashboard(self):
        self.supervisor = Supervisor(self.context, lambda: [self.harness.station])
        self.recorder = Recorder(self.record, self.store, lambda _: None)

    @rule()
    def restart_trigger(self):
        self.harness.restart()

    @rule(off_s=st.sampled_from([30, 2 * DAY_S]), date_error_s=st.sampled_from([0, 2 * DAY_S]))
    def reboot_host(self, off_s, date_error_s):
        self.harness.reboot(off_s, date_error_s)
        self.restart_dashboard()

    @rule()
    def lose_state_store(self):
        with closing(sqlite3.connect(self.home / "state.sqlite")) as database:
            database.executescript("DELETE FROM state; DELETE FROM journal")
        self.totals["losses"] += 1

    @rule(age=st.integers(1, 3), send_count=st.integers(1, 3))
    def report_event(self, age, send_count):
        if len(self.sessions) < age:
            return
        code, session = self.sessions[-age]
        report = AdverseEventReport(patient=code, session=session, description="Dizziness")
        for _ in range(send_count):
            with suppress(StimloopError):
                report_adverse_event(
                    self.store, lambda: self.record, report, "test", self.stop_station
                )
                self.acknowledged_events[report.id] = code
                self.totals["events"] += 1

    def stop_station(self, _station):
        self.harness.store_stop()

    @invariant()
    def each_acknowledged_event_is_recorded_once_for_its_patient(self):
        recorded = [(event.id, event.patient.upper()) for event in list_adverse_events(self.record)]
        assert sorted(recorded) == sorted(self.acknowledged_events.items())


def test_no_order_exceeds_a_prescription_or_loses_an_adverse_event(tmp_path):
    totals = dict.fromkeys(("pulses", "losses", "events"), 0)
    run_state_machine_as_test(
        lambda: ClinicMachine(tmp_path, totals),
        settings=settings(max_examples=50, stateful_step_count=40, phases=[Phase.generate]),
    )
    assert min(totals.values()) > 15

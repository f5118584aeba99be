"""A mock browser camera on a simulated patient who steps and follows the hand check.

It uses the WebSocket protocol of `static/station/camera.js`, with injectable faults.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from queue import SimpleQueue

import cv2
import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from harness.faults.camera import FRAME_STEP
from stimloop.simulator.anatomy import FPS, SIDES
from stimloop.simulator.demo import DEMO_OPTIONS, create_demo_person, generate_step_laps
from stimloop.simulator.kinematic_model import ControlCurves
from stimloop.simulator.renderer import Renderer, place_camera
from stimloop_core.running.clock import monotonic
from stimloop_core.station.frame_channel import STAMP, TICKET

SIZE = 960, 540
RETRY_S = 0.4
PAGE_CLOCK_OFFSET_S = 1e5
"""Ahead of the host's clock, so that a trusted page timestamp could never be late."""
RAISED, RISE_PER_FRAME = np.radians(150), np.radians(21)


def generate_frames(get_raised_side):
    """Yields (time, image). `get_raised_side()` returns the hand to raise, if any."""
    person, rng = create_demo_person(0), np.random.default_rng(0)
    # With room overhead for a raised hand.
    corners = np.array([(-0.6, 0, -DEMO_OPTIONS.room_m - 0.6), (0.6, 0, 0.1), (0, 0.4, 0.1)])
    stage = person.kinematic_model.compute_motion(ControlCurves(), np.zeros(1)) + corners[:, None]
    cast = [(person.kinematic_model.body, person.clothes)]
    studio = Renderer(place_camera(stage, DEMO_OPTIONS, rng), cast, stage, DEMO_OPTIONS, rng)
    reach = dict.fromkeys(SIDES, 0.0)
    for stepper, times in generate_step_laps("tango-backward-step", person, 0):
        for t in times[::FRAME_STEP].tolist():
            for side in SIDES:
                rise = RISE_PER_FRAME if side == get_raised_side() else -RISE_PER_FRAME
                reach[side] = min(max(reach[side] + rise, 0), RAISED)
                if delta := reach[side] - stepper.controls.get_final_value(f"{side}.reach"):
                    stepper.controls.add_move(f"{side}.reach", t - 1 / FPS, t, delta)
            yield (
                t,
                studio.render_image(
                    t, person.kinematic_model.compute_motion(stepper.controls, np.array([t]))
                ),
            )


class MockBrowserCamera:
    """Set the fault fields at any time. `headers()` returns the authentication headers."""

    def __init__(self, url, headers):
        self.raised_side = None
        self.dropped = self.stalled = self.frozen = False
        self.delay_s = 0.0
        self.resends_messages = False
        """Resends old messages unchanged, with their used tickets."""
        self.replays_images = False
        """Sends old images with new tickets and timestamps."""
        self.sent = []
        """The send time and the capture time of each frame, on the host's clock."""
        self._url, self._headers = url, headers
        self._tickets = deque()
        self._outgoing = SimpleQueue()
        self._closing = threading.Event()
        targets = self._receive_tickets, self._capture_frames, self._send_frames
        self._threads = [threading.Thread(target=target, daemon=True) for target in targets]
        for thread in self._threads:
            thread.start()

    def close(self):
        self._closing.set()
        self._outgoing.put(None)
        for thread in self._threads:
            thread.join(10)

    def _receive_tickets(self):
        while not self._closing.wait(RETRY_S):
            if self.dropped:
                continue
            options = {"additional_headers": self._headers(), "proxy": None, "compression": None}
            with suppress(OSError, WebSocketException), connect(self._url, **options) as socket:
                while not (self.dropped or self._closing.is_set()):
                    with suppress(TimeoutError):
                        [ticket] = TICKET.unpack(socket.recv(0.05))
                        self._tickets.append((socket, ticket, monotonic()))
            self._tickets.clear()

    def _capture_frames(self):
        started_at, recent = monotonic(), deque(maxlen=3 * FPS // FRAME_STEP)
        for t, rgb in generate_frames(lambda: self.raised_side):
            started_at = max(started_at, monotonic() - t - 0.2)
            if self._closing.wait(started_at + t - monotonic()):
                return
            captured_at = monotonic()
            try:
                socket, ticket, received_at = self._tickets.popleft()
            except IndexError:
                continue
            stamp = STAMP.pack(
                ticket, received_at + PAGE_CLOCK_OFFSET_S, captured_at + PAGE_CLOCK_OFFSET_S
            )
            if self.resends_messages:
                frame = recent[0]
            elif self.replays_images:
                recent.rotate(-1)
                frame = stamp + recent[-1][STAMP.size :]
            elif self.frozen:
                frame = stamp + recent[-1][STAMP.size :]
            else:
                image = cv2.cvtColor(cv2.resize(rgb, SIZE), cv2.COLOR_RGB2BGR)
                recent.append(frame := stamp + cv2.imencode(".jpg", image)[1].tobytes())
            self._outgoing.put((socket, frame, captured_at, captured_at + self.delay_s))

    def _send_frames(self):
        for socket, frame, captured_at, due in iter(self._outgoing.get, None):
            while (self.stalled or monotonic() < due) and not self._closing.is_set():
                time.sleep(0.01)
            self.sent.append((monotonic(), captured_at))
            with suppress(OSError, WebSocketException):
                socket.send(frame)

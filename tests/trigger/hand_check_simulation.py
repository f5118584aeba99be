"""Simulates a person who responds to the hand check's cues."""

from stimloop_core.wire.landmarks import Landmark

FRAME_S = 0.08


def build_landmarks(raised):
    points = [(0.0, 0.0, 0.0)] * len(Landmark)
    for side, x in (("left", 360.0), ("right", 280.0)):
        heights = {"SHOULDER": 120.0, "HIP": 240.0, "WRIST": 60.0 if side in raised else 230.0}
        for joint, y in heights.items():
            points[Landmark[f"{side.upper()}_{joint}"]] = (x, y, 0.0)
    return points


def run_hand_check(harness, hands="both", takes_s=0.6, raises=lambda side: {side}, frame_s=FRAME_S):
    """The check's last state."""
    harness.send("check", hands=hands)
    harness.poll()
    cued_side, cued_at, raised = None, 0.0, set()
    while (check := harness.arming.hand_check).outcome == "running":
        if check.raised != cued_side:
            cued_side, cued_at = check.raised, harness.t
        if harness.t - cued_at >= takes_s:
            raised = raises(cued_side) if cued_side else set()
        harness.advance_clock(frame_s)
        if harness.setup.exercise.sensor:
            harness.send_sample(activity=8.0 if raised else 1.0)
        else:
            harness.send_sample(points=build_landmarks(raised))
        harness.poll()
    return check

"""The arm network's signals for one frame."""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

import numpy as np

from stimloop_core.wire.messages import Side
from stimloop_features.arm import encoding
from stimloop_features.arm.encoding import Floats
from stimloop_features.arm.network import load_network
from stimloop_features.body import Body, BodyState

SIDES: tuple[Side, Side] = ("left", "right")
_select_input_points = itemgetter(*encoding.INPUT_LANDMARKS)


def get_input_points(bodies: Sequence[Body]) -> Floats:
    """Return the shape (bodies, len(INPUT_LANDMARKS), 3). All `bodies` have one image size."""
    points = chain.from_iterable(_select_input_points(body.points) for body in bodies)
    pixels = np.fromiter(chain.from_iterable(points), np.float32).reshape(len(bodies), -1, 3)
    return encoding.normalize_points(pixels, bodies[0].picture)


def estimate_arm_state(body: Body, side: Side) -> BodyState:
    """Run the network for both arms at the first call, and cache the result in `body`."""
    if not body.arm_states:
        points = get_input_points([body])
        inputs = encoding.encode_pose(np.concatenate([points, encoding.mirror_points(points)]))
        values, errors = load_network("arm").predict(inputs)
        for index, name in enumerate(SIDES):
            body.arm_states[name] = BodyState(
                dict(zip(encoding.ARM_OUTPUT_SCALES, values[index].tolist(), strict=True)),
                dict(zip(encoding.ARM_OUTPUT_SCALES, errors[index].tolist(), strict=True)),
            )
    return body.arm_states[side]


def compute_arm_signal(name: str, body: Body) -> float:
    """Return the signal of the arm `body.side`, or else of the one whose hand is higher."""
    side = body.side or max(SIDES, key=lambda s: estimate_arm_state(body, s).values["hand_upward"])
    return estimate_arm_state(body, side).values[name]

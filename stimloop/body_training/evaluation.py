"""Measures the body network's errors on held-out views."""

from collections.abc import Iterable, Mapping

import numpy as np

from stimloop.body_training.sequences import View, encode_view
from stimloop_features.body_state.encoding import OUTPUT_SCALES, POSTURES, Floats
from stimloop_features.body_state.network import BodyNetwork, decode_outputs


def measure_errors(
    weights: Mapping[str, Floats], views: Iterable[View]
) -> dict[str, tuple[float, float]]:
    """Return each signal's mean absolute error, and the mean error that the network expected.

    For `posture` they are the fraction of frames that are misclassified.
    """
    rows = []
    for view in views:
        network = BodyNetwork(weights)
        for inputs, targets in zip(*encode_view(view), strict=True):
            state = decode_outputs(network.compute_outputs(inputs).tolist())
            scaled_targets = zip(OUTPUT_SCALES.items(), targets[:-1], strict=True)
            truth = {name: scale * target for (name, scale), target in scaled_targets}
            heading = np.degrees(np.arctan2(truth.pop("heading_sine"), truth.pop("heading_cosine")))
            errors = {name: abs(state.values[name] - value) for name, value in truth.items()}
            errors["heading"] = abs((state.values["heading"] - heading + 180) % 360 - 180)
            posture = max(POSTURES, key=state.values.__getitem__)
            rows.append(
                {name: (error, state.errors[name]) for name, error in errors.items()}
                | {"posture": (posture != POSTURES[int(targets[-1])], 1 - state.values[posture])}
            )
    return {name: tuple(np.mean([row[name] for row in rows], axis=0).tolist()) for name in rows[0]}

"""The window features that a model may name, as `CHANNEL:STATISTIC`. Features computes them."""

from stimloop_core.exercises.measures import SIDES
from stimloop_core.wire.landmarks import Landmark

RATE_HZ = 30
WINDOW_FRAMES = 30
HOP_FRAMES = 6

COORDINATES = tuple(f"{point.name.lower()}_{axis}" for point in Landmark for axis in "xyz")

_SIDED_SEGMENTS = {
    "brow": ("nose", "{}_eye"),
    "temple": ("{}_eye", "{}_ear"),
    "collar": ("neck", "{}_shoulder"),
    "upper_arm": ("{}_shoulder", "{}_elbow"),
    "forearm": ("{}_elbow", "{}_wrist"),
    "pelvis": ("mid_hip", "{}_hip"),
    "thigh": ("{}_hip", "{}_knee"),
    "shin": ("{}_knee", "{}_ankle"),
    "hindfoot": ("{}_ankle", "{}_heel"),
    "foot": ("{}_ankle", "{}_foot_index"),
}
SEGMENTS = {
    "trunk": ("neck", "mid_hip"),
    "head": ("nose", "neck"),
    **{
        f"{side}_{name}": (start.format(side), end.format(side))
        for side in SIDES
        for name, (start, end) in _SIDED_SEGMENTS.items()
    },
}
_SIDED_PAIRS = (
    *("head {0}_brow", "{0}_brow {0}_temple", "head {0}_collar", "{0}_collar {0}_upper_arm"),
    *("{0}_upper_arm {0}_forearm", "{0}_collar {0}_pelvis", "{0}_upper_arm {0}_thigh"),
    *("{0}_pelvis {0}_thigh", "{0}_thigh {0}_shin", "{0}_thigh {0}_foot", "{0}_shin {0}_hindfoot"),
    *("{0}_shin {0}_foot", "{0}_hindfoot {0}_foot"),
)
ANGLES = {
    f"{first}_to_{second}": (first, second)
    for first, second in (
        *((segment, "plumb") for segment in SEGMENTS),
        *(pair.format(side).split() for side in SIDES for pair in _SIDED_PAIRS),
        *((f"left_{name}", f"right_{name}") for name in _SIDED_SEGMENTS),
    )
}
"""58 angles in the image. The paper gives their number with the distances, 81, but no list."""
DISTANCES = {
    f"{point}_from_plumb": point
    for point in dict.fromkeys(point for ends in SEGMENTS.values() for point in ends)
}
"""23 distances from the plumb line, which rises from midway between the ankles."""
GEOMETRY = (*ANGLES, *DISTANCES)

STATISTICS = (
    *("freezing_index", "central_frequency", "variance", "sample_entropy", "binned_entropy"),
    *(f"autocorrelation_{summary}" for summary in ("mean", "median", "var")),
    *(f"fourier_{k}" for k in range(5)),
    *(f"quantile_{percent}" for percent in (10, 30, 50, 70, 90)),
)


def list_feature_names(channels: tuple[str, ...]) -> list[str]:
    return [f"{channel}:{statistic}" for statistic in STATISTICS for channel in channels]


def is_window_feature(name: str) -> bool:
    channel, _, statistic = name.partition(":")
    return statistic in STATISTICS and (channel in COORDINATES or channel in GEOMETRY)


def get_feature_keypoints(name: str) -> list[str]:
    """The points that a window feature is made from; none for any other measure."""
    channel = name.partition(":")[0]
    if channel in ANGLES:
        return [point for segment in ANGLES[channel] for point in SEGMENTS.get(segment, ())]
    if channel in DISTANCES:
        return [DISTANCES[channel]]
    return [channel[:-2]] if channel in COORDINATES else []

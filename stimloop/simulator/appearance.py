"""A person's appearance: skin, hair and clothes, modelled as spheres attached to landmarks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stimloop.simulator.anatomy import SIDES, Array, Body, get_landmark
from stimloop_core.wire.landmarks import Landmark
from stimloop_core.wire.messages import Side

Colour = tuple[float, ...]

_SHADE_FACTORS = (0.76, 1.0)
_UPPER_BODY_DEPTH_BIAS = 0.16

_SKIN_COLOURS = ((236, 194, 166), (222, 172, 138), (198, 144, 108), (160, 110, 78), (122, 82, 58))
_HAIR_COLOURS = ((38, 30, 26), (88, 60, 38), (150, 148, 146), (196, 192, 186), (140, 104, 58))
_SHIRT_COLOURS = (
    *((186, 54, 52), (52, 104, 176), (58, 140, 96), (222, 178, 62)),
    *((132, 78, 150), (226, 122, 60), (48, 146, 158), (214, 128, 152)),
)
_TROUSER_COLOURS = (
    (52, 66, 112),
    (62, 62, 68),
    (70, 96, 140),
    (96, 72, 54),
    (66, 84, 66),
    (104, 54, 62),
)
_SHOE_COLOURS = ((30, 28, 28), (242, 242, 240), (58, 38, 28), (232, 232, 238))

# Three more points than the landmarks: the head's axes, one body height long.
_LEFT, _UP, _FORWARD = np.eye(len(Landmark) + 3)[-3:]


def _get_landmark_weights(side: Side, name: str) -> Array:
    """Return a landmark's one-hot weights, so that one matrix product positions every sphere."""
    return np.asarray(np.eye(len(Landmark) + 3)[get_landmark(side, name)])


def _get_midpoint_weights(name: str) -> Array:
    return _interpolate_weights(
        _get_landmark_weights("left", name), _get_landmark_weights("right", name), 0.5
    )


def _interpolate_weights(a: Array, b: Array, fraction: float) -> Array:
    return np.asarray(a + (b - a) * fraction)


def _get_head_weights(left: float, up: float, forward: float) -> Array:
    return np.asarray(_get_midpoint_weights("ear") + left * _LEFT + up * _UP + forward * _FORWARD)


@dataclass(frozen=True)
class Clothes:
    skin: Colour
    hair: Colour
    shirt: Colour
    trousers: Colour
    shoes: Colour
    long_sleeves: bool

    @classmethod
    def create_random(cls, rng: np.random.Generator) -> "Clothes":
        skin, hair, shirt, trousers, shoes = (
            tuple(np.clip(rng.choice(colours) + rng.uniform(-8, 8, 3), 0, 255))
            for colours in (
                _SKIN_COLOURS,
                _HAIR_COLOURS,
                _SHIRT_COLOURS,
                _TROUSER_COLOURS,
                _SHOE_COLOURS,
            )
        )
        return cls(skin, hair, shirt, trousers, shoes, long_sleeves=rng.random() < 0.4)


@dataclass(frozen=True)
class Shape:
    """The convex hull of a few spheres."""

    spheres: slice
    shades: tuple[Colour, ...]


@dataclass(frozen=True)
class BodyPart:
    """Layers of shapes, bottom first. The shapes of one layer are shaded as one surface."""

    front: list[list[Shape]]
    back: list[list[Shape]]
    """Without a nape, collar, pockets and heels, the pose network mistakes the back for the front.
    """
    depth_bias: float = 0.0
    """Subtracted from the sort depth, in body heights, so that the shirt covers the trousers."""

    @cached_property
    def spheres(self) -> slice:
        slices = [shape.spheres for layer in self.front for shape in layer]
        return slice(min(s.start for s in slices), max(s.stop for s in slices))


class AppearanceModel:
    def __init__(self, body: Body, clothes: Clothes, light: float) -> None:
        self._body, self._clothes, self._light = body, clothes, light
        self._spheres: list[tuple[Array, float]] = []
        self.parts = [self._build_trunk()]
        for side in SIDES:
            self.parts += [self._build_leg(side), self._build_arm(side)]
        self.head = self._build_head()
        self.face = self._build_face_features()
        self.weights = np.array([weights for weights, _ in self._spheres])
        """The matrix that maps the landmarks and the head's three axes to the sphere centres."""
        self.radii_m = np.array([radius for _, radius in self._spheres]) * body.height_m

    def _add_shape(
        self, colour: Colour, *spheres: tuple[Array, float], flat: bool = False
    ) -> Shape:
        """Each of `spheres` is (centre weights, radius in body heights)."""
        first_index = len(self._spheres)
        self._spheres += spheres
        shades = [tuple(c * shade * self._light for c in colour) for shade in _SHADE_FACTORS]
        return Shape(slice(first_index, len(self._spheres)), tuple(shades[1:] if flat else shades))

    def _build_trunk(self) -> BodyPart:
        clothes, girth = self._clothes, self._body.girth
        hips, shoulders = _get_midpoint_weights("hip"), _get_midpoint_weights("shoulder")

        def build_sphere_pair(
            name: str, up: float, out: float, radius: float
        ) -> list[tuple[Array, float]]:
            spine = _interpolate_weights(hips, shoulders, up)
            return [
                (
                    spine + out * (_get_landmark_weights(side, name) - _get_midpoint_weights(name)),
                    radius,
                )
                for side in SIDES
            ]

        seat = self._add_shape(
            clothes.trousers, *build_sphere_pair("hip", 0.03, 0.85, 0.046 * girth), flat=True
        )
        shirt = self._add_shape(
            clothes.shirt,
            *build_sphere_pair("shoulder", 0.98, 0.92, 0.03),
            *build_sphere_pair("shoulder", 0.74, 0.36, 0.06 * girth),
            *build_sphere_pair("hip", 0.17, 1.2 * girth, 0.03),
            (_interpolate_weights(hips, shoulders, 0.3), 0.052 * girth),
            (_interpolate_weights(hips, shoulders, 1.05), 0.036),
        )
        neck = self._add_shape(
            clothes.skin,
            (_interpolate_weights(hips, shoulders, 1.11), 0.027),
            (_get_head_weights(0, -0.03, -0.01), 0.027),
        )

        def add_back_shape(
            colour: Colour, shade: float, radius: float, *offsets: tuple[float, float]
        ) -> Shape:
            """Each of `offsets` is (up the spine, out toward the left hip)."""
            across = _get_landmark_weights("left", "hip") - hips
            spheres = [
                (_interpolate_weights(hips, shoulders, up) + out * across, radius)
                for up, out in offsets
            ]
            return self._add_shape(tuple(c * shade for c in colour), *spheres, flat=True)

        collar = add_back_shape(
            clothes.shirt, 0.9, 0.012, (1.13, 0.5), (1.13, -0.5), (1.05, 0.7), (1.05, -0.7)
        )
        spine = add_back_shape(clothes.shirt, 0.86, 0.006, (0.3, 0), (0.85, 0))
        seam = add_back_shape(clothes.trousers, 0.55, 0.003, (0.06, 0), (-0.2, 0))
        buttocks, pockets, blades = [], [], []
        for out in (1, -1):
            centre = _interpolate_weights(hips, shoulders, -0.05) + 0.75 * out * (
                _get_landmark_weights("left", "hip") - hips
            )
            buttocks.append(self._add_shape(clothes.trousers, (centre, 0.058 * girth)))
            corners = [(up, x * out) for up in (0.03, -0.09) for x in (0.45, 1.25)]
            pockets.append(add_back_shape(clothes.trousers, 0.7, 0.003, *corners))
            corners = [(0.9, 0.5 * out), (0.88, 1.3 * out), (0.62, 0.7 * out)]
            blades.append(add_back_shape(clothes.shirt, 0.84, 0.008, *corners))
        return BodyPart(
            [[seat], [shirt], [neck]],
            [buttocks, pockets, [seam], [neck], [shirt], [spine, *blades], [collar]],
            _UPPER_BODY_DEPTH_BIAS,
        )

    def _build_leg(self, side: Side) -> BodyPart:
        clothes, girth = self._clothes, self._body.girth
        hip, knee, ankle, heel, toe = (
            _get_landmark_weights(side, name)
            for name in ("hip", "knee", "ankle", "heel", "foot_index")
        )
        cuff = _interpolate_weights(ankle, knee, 0.13)
        sock = self._add_shape(clothes.skin, (cuff, 0.018), (ankle, 0.018), flat=True)
        shoe = self._add_shape(
            clothes.shoes,
            (_interpolate_weights(ankle, heel, 0.35), 0.02),
            (_interpolate_weights(heel, toe, 0.06), 0.019),
            (_interpolate_weights(heel, toe, 0.7), 0.024),
            (_interpolate_weights(heel, toe, 0.94), 0.017),
        )
        calf = (_interpolate_weights(knee, ankle, 0.3), 0.033 * girth)
        shin = self._add_shape(clothes.trousers, (knee, 0.032 * girth), calf, (cuff, 0.022))
        thigh = self._add_shape(clothes.trousers, (hip, 0.047 * girth), (knee, 0.033 * girth))
        bulge = [
            (_interpolate_weights(knee, ankle, down), r * girth)
            for down, r in ((0.15, 0.03), (0.4, 0.033))
        ]
        back_of_calf = self._add_shape(clothes.trousers, *bulge, (cuff, 0.02))
        back_of_shoe = self._add_shape(
            clothes.shoes, (_interpolate_weights(ankle, heel, 0.5), 0.02), (heel, 0.021)
        )
        return BodyPart(
            [[sock], [shoe], [shin, thigh]],
            [[shoe], [sock], [shin, thigh], [back_of_calf], [back_of_shoe]],
        )

    def _build_arm(self, side: Side) -> BodyPart:
        clothes, girth = self._clothes, self._body.girth
        shoulder, elbow, wrist, index, pinky, thumb = (
            _get_landmark_weights(side, name)
            for name in ("shoulder", "elbow", "wrist", "index", "pinky", "thumb")
        )
        arm = clothes.shirt if clothes.long_sleeves else clothes.skin
        upper = self._add_shape(arm, (shoulder, 0.026 * girth), (elbow, 0.022 * girth))
        hem = _interpolate_weights(shoulder, elbow, 0.5)
        sleeve = self._add_shape(clothes.shirt, (shoulder, 0.03 * girth), (hem, 0.027 * girth))
        fingers = (_interpolate_weights(wrist, (index + pinky) / 2, 1.45), 0.011)
        hand = self._add_shape(
            clothes.skin, (wrist, 0.014), (index, 0.016), (pinky, 0.014), (thumb, 0.01), fingers
        )
        forearm = self._add_shape(
            arm, (elbow, 0.022 * girth), (_interpolate_weights(elbow, wrist, 0.95), 0.016)
        )
        layers = [[hand, upper, forearm], [sleeve]]
        if clothes.long_sleeves:
            layers = [[hand], [upper, forearm, sleeve]]
        return BodyPart(layers, layers, _UPPER_BODY_DEPTH_BIAS)

    def _build_head(self) -> BodyPart:
        skin = self._clothes.skin
        hair = self._add_shape(
            self._clothes.hair,
            (_get_head_weights(0, 0.02, -0.008), 0.053),
            (_get_head_weights(0, 0, -0.02), 0.046),
        )
        ears = self._add_shape(
            skin, *[(_get_landmark_weights(side, "ear"), 0.011) for side in SIDES], flat=True
        )
        face = self._add_shape(
            skin,
            (_get_head_weights(0, 0.004, 0.012), 0.045),
            (_get_head_weights(0, -0.036, 0.026), 0.029),
        )
        crown = (_get_head_weights(0, 0.02, -0.008), 0.053)
        nape = [(_get_head_weights(x, -0.018, -0.028), 0.022) for x in (-0.012, 0.012)]
        back_hair = self._add_shape(
            tuple(0.6 * c for c in self._clothes.hair), crown, *nape, flat=True
        )
        return BodyPart(
            [[hair], [ears], [face]], [[ears], [back_hair]], _UPPER_BODY_DEPTH_BIAS + 0.04
        )

    def _build_face_features(self) -> list[Shape]:
        def add_face_shape(
            colour: Colour, radius: float, *points: tuple[float, float, float]
        ) -> Shape:
            return self._add_shape(
                colour, *[(_get_head_weights(*p), radius) for p in points], flat=True
            )

        skin = np.array(self._clothes.skin)
        features = [
            add_face_shape(
                tuple(skin * 0.72),
                0.005,
                (0, -0.002, 0.055),
                *[(x, -0.016, 0.056) for x in (-0.004, 0.004)],
            ),
            add_face_shape(
                tuple(skin * (0.72, 0.42, 0.46)),
                0.004,
                (0, -0.035, 0.05),
                (0.012, -0.033, 0.048),
                (-0.012, -0.033, 0.048),
            ),
        ]
        for out in (1, -1):
            features += [
                add_face_shape(
                    (50, 40, 36), 0.0024, (0.011 * out, 0.018, 0.05), (0.029 * out, 0.018, 0.045)
                ),
                add_face_shape(
                    (236, 232, 228),
                    0.0042,
                    (0.015 * out, 0.006, 0.049),
                    (0.024 * out, 0.006, 0.046),
                ),
                add_face_shape((36, 28, 26), 0.0042, (0.019 * out, 0.006, 0.049)),
            ]
        return features

"""Parses Biovision (BVH) motion capture, and computes joint transforms by forward kinematics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from stimloop.simulator.anatomy import Array, build_rotation
from stimloop_core.errors import StimloopError
from stimloop_core.files import read_bytes

MAX_BYTES = 100_000_000
MAX_JOINTS = 1000
MAX_DEPTH = 64
MAX_SECONDS = 1800
MAX_FRAMES = 120 * MAX_SECONDS
FRAME_TIME_RANGE_S = (0.001, 0.2)
_MAX_MAGNITUDE = 1e9
_CHANNELS = [axis + kind for kind in ("position", "rotation") for axis in "xyz"]


@dataclass
class Joint:
    name: str
    """Empty for an End Site."""
    parent: int | None
    offset: tuple[float, ...] = (0.0, 0.0, 0.0)
    columns: dict[str, int] = field(default_factory=dict)
    """Each channel's column index in a frame, in file order."""


@dataclass(frozen=True)
class Bvh:
    path: Path
    joints: list[Joint]
    frame_time_s: float
    values: Array
    """(frames, channels)"""

    def get_joint_chain(self, index: int) -> list[Joint]:
        """Return the joints from the root to the joint at `index`."""
        chain = [self.joints[index]]
        while chain[0].parent is not None:
            chain.insert(0, self.joints[chain[0].parent])
        return chain

    def compute_joint_transform(self, index: int) -> tuple[Array, Array]:
        """Return a joint's position (frames, 3) and orientation (frames, 3, 3), in the file's
        units.
        """
        frame_count = len(self.values)
        position, orientation = (
            np.zeros((frame_count, 3)),
            np.broadcast_to(np.eye(3), (frame_count, 3, 3)),
        )
        for joint in self.get_joint_chain(index):
            offset, joint_orientation = np.tile(joint.offset, (frame_count, 1)), orientation
            for channel, column in joint.columns.items():
                axis = "xyz".index(channel[0])
                if channel.endswith("position"):
                    offset[:, axis] = self.values[:, column]
                else:
                    joint_orientation = joint_orientation @ build_rotation(
                        axis, np.radians(self.values[:, column])
                    )
            position, orientation = (
                position + np.einsum("nij,nj->ni", orientation, offset),
                joint_orientation,
            )
        return position, orientation


def read_bvh(path: Path) -> Bvh:
    content = read_bytes(path, MAX_BYTES)
    # Only joint names can be non-ASCII, and the names that are looked up are ASCII.
    return _Parser(path, content.decode("utf-8-sig", errors="replace")).parse_file()


class _Parser:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._line_number = 1
        self._lines = self._iter_nonblank_lines(text)
        self._tokens: list[str] = []
        """The remaining tokens of the current line, in reverse order."""
        self._joints: list[Joint] = []
        self._channel_count = 0

    def parse_file(self) -> Bvh:
        self._expect_keyword("HIERARCHY")
        self._expect_keyword("ROOT")
        self._parse_joint(self._read_name(), None, depth=1)
        self._expect_keyword("MOTION")
        self._expect_keyword("Frames")
        frame_count = self._read_count("the number of frames")
        self._expect_keyword("Frame")
        self._expect_keyword("Time")
        frame_time_s = self._parse_number(self._read_token())
        if not FRAME_TIME_RANGE_S[0] <= frame_time_s <= FRAME_TIME_RANGE_S[1]:
            raise self._build_error(
                f"the frame time is {frame_time_s:g}. It must be in seconds, "
                f"from {FRAME_TIME_RANGE_S[0]} to {FRAME_TIME_RANGE_S[1]}"
            )
        if frame_count * frame_time_s > MAX_SECONDS or frame_count > MAX_FRAMES:
            raise self._build_error(
                f"the motion lasts over {MAX_SECONDS // 60} minutes or {MAX_FRAMES} frames. "
                "Cut it shorter"
            )
        rows = [self._parse_frame(line) for line in islice(self._lines, frame_count)]
        if next(self._lines, None):
            raise self._build_error(
                f"the file goes on after the {frame_count} frames that its header names. "
                "Export it again, or correct the Frames line"
            )
        if len(rows) != frame_count:
            raise self._build_error(
                f"the file ends after {len(rows)} frames, but its header says {frame_count}. "
                "Export it again, or correct the Frames line"
            )
        if frame_count < 2:
            raise self._build_error("there is no movement in fewer than two frames. Export more")
        return Bvh(self._path, self._joints, frame_time_s, np.array(rows))

    def _parse_joint(self, name: str, parent: int | None, depth: int) -> None:
        if len(self._joints) >= MAX_JOINTS or depth > MAX_DEPTH:
            raise self._build_error(
                f"a skeleton may have {MAX_JOINTS} joints, {MAX_DEPTH} deep. Export the body alone"
            )
        index, joint = len(self._joints), Joint(name, parent)
        self._joints.append(joint)
        self._expect_keyword("{")
        self._expect_keyword("OFFSET")
        joint.offset = tuple(self._parse_number(self._read_token()) for _ in range(3))
        while (token := self._read_token()) != "}":
            match token.upper():
                case "CHANNELS":
                    self._read_channels(joint)
                case "JOINT":
                    self._parse_joint(self._read_name(), index, depth + 1)
                case "END":
                    self._read_name()
                    self._parse_joint("", index, depth + 1)
                case _:
                    raise self._build_token_error(token, "CHANNELS, JOINT, End Site or }")

    def _read_channels(self, joint: Joint) -> None:
        for _ in range(self._read_count("the number of channels")):
            token = self._read_token()
            if token.lower() not in _CHANNELS or token.lower() in joint.columns:
                raise self._build_token_error(token, "a further channel, such as Xrotation")
            joint.columns[token.lower()] = self._channel_count
            self._channel_count += 1

    def _parse_frame(self, line: str) -> Array:
        tokens = line.split()
        if len(tokens) != self._channel_count:
            raise self._build_error(
                f"this frame has {len(tokens)} values, but the skeleton has {self._channel_count} "
                "channels. Export the file again"
            )
        return np.array([self._parse_number(token) for token in tokens])

    def _iter_nonblank_lines(self, text: str) -> Iterator[str]:
        for number, line in enumerate(text.splitlines(), start=1):
            if line.strip():
                self._line_number = number
                yield line

    def _read_token(self) -> str:
        while not self._tokens:
            line = next(self._lines, None)
            if line is None:
                raise self._build_error("the file ends before its motion begins. Export it again")
            # A colon ends "Frames", "Time" and a name's prefix, and can be dropped in each case.
            spaced = line.replace(":", " ").replace("{", " { ").replace("}", " } ")
            self._tokens = spaced.split()[::-1]
        return self._tokens.pop()

    def _read_name(self) -> str:
        """Consume the rest of the line, since a name may contain spaces."""
        tokens = []
        while self._tokens and self._tokens[-1] != "{":
            tokens.append(self._tokens.pop())
        return " ".join(tokens)

    def _expect_keyword(self, keyword: str) -> None:
        token = self._read_token()
        if token.upper() != keyword.upper():
            raise self._build_token_error(token, keyword)

    def _parse_number(self, token: str) -> float:
        try:
            number = float(token)
        except ValueError:
            number = math.nan
        if not abs(number) < _MAX_MAGNITUDE:
            raise self._build_token_error(token, "a number such as -12.5")
        return number

    def _read_count(self, description: str) -> int:
        token = self._read_token()
        if not (token.isascii() and token.isdigit() and len(token) < 10):
            raise self._build_token_error(token, description)
        return int(token)

    def _build_token_error(self, token: str, expected: str) -> StimloopError:
        return self._build_error(
            f"found {token[:30]!r} where a BVH file has {expected}. Export it again"
        )

    def _build_error(self, problem: str) -> StimloopError:
        return StimloopError(f"{self._path}, line {self._line_number}: {problem}.")

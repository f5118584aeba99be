"""Pose engines: BlazePose on LiteRT, or the `mediapipe` package as a reference."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from stimloop_core.errors import StimloopError

if TYPE_CHECKING:
    from stimloop_capture.engines.pose import Engine


def open_engine(
    name: Literal["litert", "mediapipe"] = "litert", weights: Path | None = None
) -> "Engine":
    """Return a loaded, warmed-up pose engine. It is not thread-safe."""
    if name == "litert":
        from stimloop_capture.engines.litert import LiteRtEngine

        return LiteRtEngine(weights)
    if name == "mediapipe":
        from stimloop_capture.engines.mediapipe_engine import MediaPipeEngine

        return MediaPipeEngine()
    raise StimloopError(f"There is no pose engine {name!r}. Choose litert or mediapipe.")

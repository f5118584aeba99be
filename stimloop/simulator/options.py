"""Scene options. An option that is unset varies with the seed."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, field_validator

from stimloop.simulator.ground_truth import Fault
from stimloop_core.wire.messages import Model

Fraction = Annotated[float, Field(ge=0, le=1)]
Pixels = Annotated[int, Field(ge=64, le=4096)]


class RenderOptions(Model):
    """Camera and room options, for both scripted patients and motion capture."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    camera_height_m: float | None = Field(None, ge=0.2, le=3)
    distance_m: float | None = Field(None, ge=1.5, le=12)
    """From the camera to the person's nearest position."""
    yaw_deg: float | None = Field(None, ge=-60, le=60)
    """The camera's azimuth around the person; 0 is straight ahead."""
    size: tuple[Pixels, Pixels] = (1280, 720)
    occlusion: Literal["legs", "passing"] | None = None
    """A screen hides the legs throughout, or crosses the view periodically."""
    blur: Fraction = 0.0
    light: float = Field(1.0, ge=0.05, le=1)
    """1 is a well-lit room; 0.25 is dim and grainy."""


class Options(RenderOptions):
    """Options for a scripted patient."""

    seconds: float = Field(30.0, ge=1, le=1800)
    """The scene ends at the first rest after about this long."""
    faults: tuple[Fault, ...] | None = None
    """The faults that may occur; by default, all that apply to the exercise."""
    fault_rate: Fraction = 0.55
    """The probability of a fault wherever one is allowed."""
    opening_good: int = Field(2, ge=0)
    """Good steps before the first fault."""
    good_between: int = Field(2, ge=0)
    severity: tuple[Fraction, Fraction] = (0.7, 1.0)
    slow: bool = False
    small: bool = False
    tremor: Fraction = 0.0
    impairment: Fraction = 0.0
    """For the balance and strength exercises: smaller, slower, more one-sided and less steady."""
    second_person: Literal["helper", "crosses-in-front", "crosses-behind"] | None = None
    """A helper does the steps beside a patient who stands still; the others walk across."""
    room_m: float = Field(2.6, ge=1.5, le=8)
    """How far the patient goes back before walking to the start again."""
    walking_step_s: float | None = Field(None, ge=0.4, le=3)

    @field_validator("severity")
    @classmethod
    def _sort_severity(cls, severity: tuple[float, float]) -> tuple[float, float]:
        return min(severity), max(severity)

"""`stimloop simulate`: renders a patient to video, and writes the ground truth beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stimloop.cli.options import AsJson
from stimloop.cli.output import print_json, print_line, show_progress
from stimloop_core.errors import StimloopError, format_validation_error

if TYPE_CHECKING:
    from stimloop.simulator.figure_drawing import RgbImage
    from stimloop.simulator.scene import Scene


def _build_patient_option(*names: str, text: str, **limits: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Scripted patient", **limits)


def _build_camera_option(*names: str, text: str, **limits: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Camera and room", **limits)


def simulate(
    out: Annotated[Path, typer.Argument(help="The .mp4 to write. The truth goes to OUT.json.")],
    exercise: Annotated[
        str, typer.Option(help="A name from `stimloop exercises list`.")
    ] = "tango-backward-step",
    bvh: Annotated[
        Path | None, typer.Option(help="Film this motion capture, not a scripted patient.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses person, room, camera and faults.")] = 0,
    seconds: Annotated[
        float | None, _build_patient_option(text="About how long; 30 unless given.")
    ] = None,
    fault: Annotated[
        list[str] | None,
        _build_patient_option(text="Show only this fault, such as shuffle. Repeat for more."),
    ] = None,
    fault_rate: Annotated[
        float | None,
        _build_patient_option(text="0 for good steps only, 1 for a fault in every third."),
    ] = None,
    severity: Annotated[
        float | None,
        _build_patient_option(text="Of faults: 0 is borderline, 1 is gross.", min=0, max=1),
    ] = None,
    slow: Annotated[bool, _build_patient_option("--slow", text="Steps take about 3 s.")] = False,
    small: Annotated[
        bool, _build_patient_option("--small", text="Good steps are barely long enough.")
    ] = False,
    tremor: Annotated[float | None, _build_patient_option(text="From 0 to 1.")] = None,
    impairment: Annotated[
        float | None,
        _build_patient_option(text="From 0 to 1, for the balance and strength exercises."),
    ] = None,
    second_person: Annotated[
        str | None, _build_patient_option(text="helper, crosses-in-front or crosses-behind.")
    ] = None,
    camera_height_m: Annotated[float | None, _build_camera_option(text="Above the floor.")] = None,
    distance_m: Annotated[
        float | None, _build_camera_option(text="To the person at their nearest.")
    ] = None,
    yaw_deg: Annotated[
        float | None, _build_camera_option(text="How far round from straight ahead.")
    ] = None,
    occlusion: Annotated[
        str | None,
        _build_camera_option(text="legs (hidden throughout) or passing (a screen rolls by)."),
    ] = None,
    blur: Annotated[float | None, _build_camera_option(text="From 0 to 1.")] = None,
    light: Annotated[
        float | None, _build_camera_option(text="1 is well lit, 0.25 dim and grainy.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Render a simulated patient, or a BVH file, to video."""
    if out.suffix.lower() != ".mp4":
        raise StimloopError(f"The video is written as MP4. Give a name ending in .mp4, not {out}.")
    patient_flags = _drop_unset_flags(
        seconds=seconds,
        faults=fault or None,
        fault_rate=fault_rate,
        severity=None if severity is None else (severity, severity),
        slow=slow or None,
        small=small or None,
        tremor=tremor,
        impairment=impairment,
        second_person=second_person,
    )
    render_flags = _drop_unset_flags(
        camera_height_m=camera_height_m,
        distance_m=distance_m,
        yaw_deg=yaw_deg,
        occlusion=occlusion,
        blur=blur,
        light=light,
    )
    scene = _build_scene(exercise, bvh, seed, patient_flags, render_flags)
    truth = scene.truth
    _write_scene(scene, out)
    if as_json:
        print_json(truth.model_dump(mode="json"))
        return
    good_count = sum(repetition.success for repetition in truth.repetitions)
    print_line(
        f"Wrote {out} and {out.with_suffix('.json')}: {truth.frames / truth.fps:.1f} s of "
        f"{truth.exercise}, with {good_count} of {len(truth.repetitions)} repetitions good."
    )


def _drop_unset_flags(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _build_scene(
    exercise: str,
    bvh: Path | None,
    seed: int,
    patient_flags: dict[str, Any],
    render_flags: dict[str, Any],
) -> "Scene":
    from pydantic import ValidationError

    from stimloop.simulator.mocap import build_bvh_scene
    from stimloop.simulator.options import Options, RenderOptions
    from stimloop.simulator.patient import build_patient_scene

    if bvh and patient_flags:
        flag = next(iter(patient_flags)).replace("faults", "fault").replace("_", "-")
        raise StimloopError(f"--{flag} directs the scripted patient. Leave it out with --bvh.")
    try:
        options = RenderOptions(**render_flags) if bvh else Options(**render_flags, **patient_flags)
    except ValidationError as error:
        raise StimloopError(f"Cannot simulate that. {format_validation_error(error)}.") from None
    if isinstance(options, Options):
        return build_patient_scene(exercise, seed, options)
    assert bvh
    return build_bvh_scene(bvh, exercise, seed, options)


def _write_scene(scene: "Scene", video_path: Path) -> None:
    """Move the truth file into place after the video, so that it never describes another video."""
    from stimloop_capture.video.video_writer import write_video
    from stimloop_core.files import replace_atomically

    truth = scene.truth

    def render_with_progress() -> Iterator[tuple[float, "RgbImage"]]:
        with show_progress("Rendering") as report_progress:
            for index, frame in enumerate(scene.render_frames()):
                report_progress(index, truth.frames)
                yield frame

    try:
        with replace_atomically(video_path.with_suffix(".json")) as temporary_path:
            temporary_path.write_text(truth.model_dump_json(indent=2) + "\n", encoding="utf-8")
            write_video(video_path, render_with_progress(), truth.fps)
    except OSError as error:
        raise StimloopError(
            f"{video_path} and its truth cannot be written ({error.strerror}). Choose another path."
        ) from None

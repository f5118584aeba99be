import re

import numpy as np
import pytest

from stimloop.simulator import bvh
from stimloop.simulator.bvh import read_bvh
from stimloop.simulator.mocap import build_bvh_scene
from stimloop_core.errors import StimloopError
from tests.simulator import bvh_builder

ARM_TEMPLATE = """HIERARCHY
ROOT base
{
  OFFSET 7 7 7
  CHANNELS 5 Xposition Yposition Zposition %s
  End Site
  {
    OFFSET 0 1 0
  }
}
MOTION
Frames: 2
Frame Time: 0.1
0 0 0 0 0
1 2 3 90 90
"""
VALID_BVH = ARM_TEMPLATE % "Zrotation Xrotation"


@pytest.mark.parametrize(
    ("order", "tip"), [("Zrotation Xrotation", (1, 2, 4)), ("Xrotation Zrotation", (0, 2, 3))]
)
def test_rotations_apply_in_the_order_of_the_channels(tmp_path, order, tip):
    position, _ = read_bvh(
        bvh_builder.write_bvh(tmp_path, ARM_TEMPLATE % order)
    ).compute_joint_transform(1)
    assert position == pytest.approx(np.array([(0, 1, 0), tip]))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + VALID_BVH,
        VALID_BVH.replace("\n", "\r\n"),
        VALID_BVH.replace("\n", "\r"),
        VALID_BVH.replace("\n", " \n\n"),
        VALID_BVH.replace(" ", "\t"),
        VALID_BVH.lower(),
        VALID_BVH.replace("base\n{", "base{").replace("Frames: ", "Frames:"),
        VALID_BVH.replace("90 90", "9e1 +90.0"),
        VALID_BVH.replace("base", "Hüfte").encode("cp1252"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    position, _ = read_bvh(bvh_builder.write_bvh(tmp_path, content)).compute_joint_transform(1)
    assert position[1] == pytest.approx((1, 2, 4))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("HIERARCHY", "time,x,y", "line 1: found 'time,x,y' where a BVH file has HIERARCHY"),
        ("7 7 7", "7 7,5 7", "line 4: found '7,5' where a BVH file has a number"),
        ("Zposition", "Wposition", "line 5: found 'Wposition'"),
        ("Zposition", "Xposition", "line 5: found 'Xposition'"),
        ("Frames: 2", "Frames: -2", "line 12: found '-2'"),
        ("Frames: 2", "Frames: 3", "line 15: the file ends after 2 frames, but its header says 3"),
        ("Frames: 2", "Frames: 1", "line 15: the file goes on after the 1 frames"),
        ("Frames: 2", "Frames: 99999999", "over 30 minutes"),
        ("Time: 0.1", "Time: 30", "line 13: the frame time is 30. It must be in seconds"),
        ("90 90", "90", "line 15: this frame has 4 values, but the skeleton has 5"),
        ("90 90", "90 nan", "line 15: found 'nan'"),
        (VALID_BVH, "", "line 1: the file ends before its motion begins"),
        ("End Site", "JOINT a { OFFSET 0 0 0\n" * 100, "64 deep"),
        ("End Site", "JOINT a { OFFSET 0 0 0 }\n" * 1001, "1000 joints"),
    ],
    ids=lambda text: text[:20],
)
def test_an_invalid_file_is_rejected_with_its_line_number(tmp_path, old, new, message):
    with pytest.raises(StimloopError, match=re.escape(message)):
        read_bvh(bvh_builder.write_bvh(tmp_path, VALID_BVH.replace(old, new)))


def test_a_missing_or_oversized_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(StimloopError, match="Cannot read"):
        read_bvh(tmp_path / "absent.bvh")
    monkeypatch.setattr(bvh, "MAX_BYTES", 100)
    with pytest.raises(StimloopError, match="too large"):
        read_bvh(bvh_builder.write_bvh(tmp_path, VALID_BVH))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_damaged_file_gives_an_image_or_an_error(tmp_path):
    rng = np.random.default_rng(0)
    valid_tokens = re.split(r"(\s+)", bvh_builder.build_walk_bvh(fps=5))
    junk = ["", "0", "-1", "1e8", "-1e8", "1e-30", "inf", "{", "}", "JOINT", "End", "\0", "²", "\n"]
    rejected_count = 0
    for _ in range(400):
        tokens = valid_tokens.copy()
        for index in 2 * rng.integers(0, rng.choice([300, len(tokens) // 2]), rng.integers(1, 3)):
            tokens[index] = str(rng.choice([rng.choice(junk), rng.choice(valid_tokens[::2])]))
        try:
            scene = build_bvh_scene(
                bvh_builder.write_bvh(tmp_path, "".join(tokens)),
                render_options=bvh_builder.THUMBNAIL,
            )
        except StimloopError:
            rejected_count += 1
        else:
            assert np.isfinite(scene.project_landmarks()).all()
            assert next(scene.render_frames())[1].shape == (64, 64, 3)
    assert 50 < rejected_count < 350

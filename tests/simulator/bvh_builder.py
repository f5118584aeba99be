"""Builds a small BVH file with known motion: a stiff-legged figure walking along its own z axis."""

import numpy as np

from stimloop.simulator.options import RenderOptions

MIXAMO = ["mixamorig:{Side}" + bone for bone in ["UpLeg", "Leg", "Foot", "Arm", "ForeArm", "Hand"]]
UNREAL = [bone + "_{s}" for bone in ["thigh", "calf", "foot", "upperarm", "lowerarm", "hand"]]
BIPED = ["Bip01 {S} " + bone for bone in ["Thigh", "Calf", "Foot", "UpperArm", "Forearm", "Hand"]]
BIOVISION = ["{Side}" + bone for bone in ["Hip", "Knee", "Ankle", "Shoulder", "Elbow", "Wrist"]]

STEP_S = 0.8
FIRST_PASS_S = 0.3
SWING_RAD = 0.3
THUMBNAIL = RenderOptions(size=(64, 64))


def build_walk_bvh(
    names=MIXAMO, unit=100, order="ZXY", fps=30, heading=0, direction=-1, t_pose=False, z_up=False
):
    """Five seconds, backward unless `direction` is 1. The left leg goes behind at FIRST_PASS_S."""
    axes = str.maketrans("YZ", "ZY" if z_up else "YZ")
    order = order.translate(axes)
    rotations = " ".join(f"{axis}rotation" for axis in order)

    def format_vector(x, y, z):
        return " ".join(f"{v * unit:.6f}" for v in ((x, -z, y) if z_up else (x, y, z)))

    def format_angles(**degrees):
        by_axis = {axis.translate(axes): value for axis, value in degrees.items()}
        return " ".join(f"{by_axis.get(axis, 0):.4f}" for axis in order)

    def format_limb(bones, offsets):
        if not bones:
            return f"End Site\n{{\nOFFSET {format_vector(*offsets[0])}\n}}\n"
        return (
            f"JOINT {bones[0]}\n{{\nOFFSET {format_vector(*offsets[0])}\nCHANNELS 3 {rotations}\n"
            f"{format_limb(bones[1:], offsets[1:])}}}\n"
        )

    text = "HIERARCHY\nROOT Hips\n{\nOFFSET 0 0 0\n"
    text += f"CHANNELS 6 Xposition Yposition Zposition {rotations}\n"
    text += format_limb(["Head"], [(0, 0.65, 0), (0, 0.15, 0)])
    for side, x in (("Left", 1), ("Right", -1)):
        bones = [name.format(Side=side, S=side[0], s=side[0].lower()) for name in names]
        text += format_limb(
            bones[:3], [(0.09 * x, 0, 0), (0, -0.42, 0), (0, -0.42, 0), (0, -0.05, 0.13)]
        )
        text += format_limb(bones[3:], [(0.19 * x, 0.5, 0), *[(0.03 * x, -0.25, 0)] * 3])

    def format_frame(position, turn, swing):
        legs = [[format_angles(X=out * swing), *[format_angles()] * 5] for out in (1, -1)]
        return " ".join(
            [format_vector(*position), format_angles(Y=turn), format_angles(), *legs[0], *legs[1]]
        )

    rows = [format_frame((3, 0.9, 2), 0, 0)] if t_pose else []
    for t in np.arange(5 * fps + 1) / fps:
        swing = SWING_RAD * np.sin(np.pi * (t - FIRST_PASS_S) / STEP_S)
        distance = direction * t / STEP_S * 2 * 0.84 * np.sin(SWING_RAD)
        x, z = distance * np.sin(np.radians(heading)), distance * np.cos(np.radians(heading))
        rows.append(format_frame((x, 0.84 * np.cos(swing) + 0.07, z), heading, np.degrees(swing)))
    return text + f"}}\nMOTION\nFrames: {len(rows)}\nFrame Time: {1 / fps:.7f}\n" + "\n".join(rows)


def write_bvh(directory, text, name="walk.bvh"):
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path

"""Runs `stimloop clinic`, and writes a video for Chromium's fake camera."""

import cv2
import psutil

from harness import clips
from harness.browser import locate_part, press_if_enabled
from harness.stack import LauncherProcess
from tests.dashboard.station_fixture import retry_until


class ClinicProcess(LauncherProcess):
    options = ("--headless",)

    def __init__(self):
        super().__init__("clinic")
        self.link = self.running.page

    def kill_all_processes(self):
        processes = [psutil.Process(self.process.pid), *self.get_children().values()]
        for send_signal in (
            psutil.Process.suspend,
            psutil.Process.kill,
        ):  # So that none sees another die.
            for process in processes:
                send_signal(process)
        self.process.communicate()
        retry_until(lambda: not any(map(_is_alive, processes)))


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write_fake_camera_video(path, clip, size=(640, 360), fps=15):
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{size[0]} H{size[1]} F{fps}:1 Ip A1:1 C420jpeg\n".encode())
        for _, rgb in clips.resize_clip(clips.resample_clip(clip, fps), *size):
            file.write(b"FRAME\n" + cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420).tobytes())
    return path


def keep_armed_until(page, condition, timeout_s=300):
    """Re-arm until `condition` holds: a looping video changes the person, and a stall disarms."""

    def arm_and_check():
        press_if_enabled(locate_part(page, "arm"))
        page.wait_for_timeout(300)
        return condition()

    retry_until(arm_and_check, timeout_s)

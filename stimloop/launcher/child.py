"""A supervised child process, with its log file and restarts."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stimloop.launcher.log_parsing import parse_last_exception, parse_last_line, parse_user_error
from stimloop.launcher.parent_watchdog import SHUTDOWN_TIMEOUT_S

_MIN_RESTART_INTERVAL_S = 1.0
_MAX_LOG_READ_BYTES = 65_536
# Idle OpenMP and OpenBLAS threads busy-wait, which a two-core host cannot afford.
_SINGLE_THREAD_ENV = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

if sys.platform == "win32":
    # Windows ignores start_new_session. A child with a hidden console of its own receives none of
    # the terminal's events: Ctrl+C, Ctrl+Break, or the closing of its window.
    _CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
else:
    _CREATION_FLAGS = 0


class ChildProcess:
    def __init__(
        self, name: str, module_arguments: list[str], env: dict[str, str], log: Path
    ) -> None:
        self.name = name
        self.log = log
        self._command = [sys.executable, "-P", "-m", *module_arguments]
        self._env = os.environ | _SINGLE_THREAD_ENV | {"PYTHONUTF8": "1"} | env
        log.parent.mkdir(exist_ok=True)
        self._output = log.open("wb")
        self._start()

    def _start(self) -> None:
        self._started_at = time.monotonic()
        self._log_offset = self.log.stat().st_size
        self._process = subprocess.Popen(
            self._command,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,  # Only the launcher receives Ctrl+C. It stops them in order.
            creationflags=_CREATION_FLAGS,
        )

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def list_processes(self) -> list[psutil.Process]:
        """Return the process and its descendants.

        On Windows, a virtual environment's python.exe runs the interpreter as a subprocess.
        """
        if not self.has_exited:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(self._process.pid)
                return [process, *process.children(recursive=True)]
        return []

    def read_log(self) -> str:
        """Return the end of what the process has logged since its latest start."""
        with suppress(FileNotFoundError), self.log.open("rb") as file:
            file.seek(max(self._log_offset, self.log.stat().st_size - _MAX_LOG_READ_BYTES))
            return file.read().decode(errors="replace").replace("\r\n", "\n")
        return ""

    def describe_exit(self) -> str:
        """Return one line with the cause of the exit."""
        log_text, exit_status = self.read_log(), self._process.returncode
        if exit_status == 2 and (message := parse_user_error(log_text)):
            return message
        summary = f"The {self.name} service exited with status {exit_status}"
        if exit_status == 1 and (exception := parse_last_exception(log_text)):
            summary += f": {exception}"
        elif last_line := parse_last_line(log_text):
            summary += f". Its last output: {last_line}"
        return f"{summary} (log: {self.log})."

    def restart_if_exited(self) -> str | None:
        """Restart the process if it has exited, and return the cause of that exit."""
        if not self.has_exited or time.monotonic() < self._started_at + _MIN_RESTART_INTERVAL_S:
            return None
        cause = self.describe_exit()
        self.request_stop()
        self._start()
        return cause

    def request_stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def kill_process_tree(self) -> None:
        for process in self.list_processes():
            with suppress(psutil.Error, OSError):
                process.kill()
        self._process.kill()

    def stop(self) -> None:
        self.request_stop()
        try:
            self._process.wait(SHUTDOWN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.kill_process_tree()
            self._process.wait()
        self._output.close()

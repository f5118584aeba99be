"""Terminates the child process when the launcher process exits."""

import os
import signal
import sys
import threading
import time

SHUTDOWN_TIMEOUT_S = 4.0
_PIPE_POLL_INTERVAL_S = 0.05


def exit_with_launcher() -> None:
    """Raise SIGTERM once standard input closes, as it does however the launcher exits."""

    def watch_stdin() -> None:
        _wait_for_stdin_close()
        signal.raise_signal(signal.SIGTERM)
        time.sleep(SHUTDOWN_TIMEOUT_S)
        os._exit(1)

    threading.Thread(target=watch_stdin, name="parent-watchdog", daemon=True).start()


def _wait_for_stdin_close() -> None:
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        # Windows serialises the operations on a pipe. A blocking read would deadlock the import
        # of NumPy and SciPy, whose Fortran runtime inspects standard input (numpy issue 24290).
        pipe_handle = ctypes.c_void_p(msvcrt.get_osfhandle(0))
        while ctypes.windll.kernel32.PeekNamedPipe(pipe_handle, None, 0, None, None, None):
            time.sleep(_PIPE_POLL_INTERVAL_S)
    else:
        while os.read(0, 1):
            pass

import os
import stat
import threading

import pytest

from stimloop_core.errors import StimloopError
from stimloop_core.files import read_bytes, replace_atomically, write_atomically


def test_a_file_is_read_up_to_its_limit_and_no_further(tmp_path):
    (path := tmp_path / "a").write_bytes(b"x" * 2000)
    assert len(read_bytes(path, 2000)) == 2000
    with pytest.raises(StimloopError, match="too large: the limit is 1 kB"):
        read_bytes(path, 1000)


def test_a_pipe_has_the_same_limit(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"x" * 1001], daemon=True).start()
    with pytest.raises(StimloopError, match="too large"):
        read_bytes(pipe, 1000)


def test_a_write_that_fails_leaves_the_old_file_and_no_temporary_file(tmp_path):
    write_atomically(path := tmp_path / "key", b"old", 0o600)
    with pytest.raises(OSError, match="disk full"), replace_atomically(path) as draft:
        draft.write_bytes(b"ne")
        raise OSError("disk full")
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

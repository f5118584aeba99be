import os
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from stimloop.cli import app
from stimloop_capture.engines import landmarker, open_engine, weights
from stimloop_core.errors import StimloopError


class MockSources:
    """A package index and an asset storage, both empty until a test publishes to them."""

    def __init__(self, directory, files):
        self.files = files
        self.cache, self.index, self.assets = (directory / n for n in ("cache", "index", "assets"))
        self.index.mkdir()
        self.assets.mkdir()

    def publish_wheel(self, version="0.10.21", suffix=b""):
        info = f"mediapipe-{version}.dist-info"
        with zipfile.ZipFile(self.index / f"mediapipe-{version}-py3-none-any.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: mediapipe\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
            for name, content in self.files.items():
                wheel.writestr(f"mediapipe/modules/{name}", content + suffix)

    def publish_assets(self, suffix=b""):
        for name, content in self.files.items():
            (self.assets / name).write_bytes(content + suffix)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def invoke_weights(*arguments):
    CliRunner().invoke(app, ["weights", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def sources(tmp_path, monkeypatch):
    real_directory = weights.ensure_weights()
    mock = MockSources(tmp_path, {n: (real_directory / n).read_bytes() for n in weights.SHA256})
    for module in (weights, landmarker):
        monkeypatch.setattr(module, "get_cache_directory", lambda: mock.cache)
    monkeypatch.delenv("STIMLOOP_WEIGHTS", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(mock.index))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=mock.assets)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        urls = {name: f"http://127.0.0.1:{server.server_port}/{name}" for name in mock.files}
        monkeypatch.setattr(weights, "ASSET_URLS", urls)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield mock
        server.shutdown()


def test_weights_are_fetched_once_even_by_racing_callers(sources):
    sources.publish_wheel()
    with ThreadPoolExecutor() as pool:
        [directory] = set(pool.map(weights.ensure_weights, [None] * 2))
    assert read_files(directory) == sources.files
    shutil.rmtree(sources.index)
    assert weights.ensure_weights() == directory


def test_corrupt_cache_is_repaired(sources):
    sources.publish_wheel()
    open_engine()
    expected = read_files(sources.cache)
    assert len(expected) == 5
    for name, content in expected.items():
        (sources.cache / name).write_bytes(content[:1000])
    open_engine()
    assert read_files(sources.cache) == expected


def test_older_wheel_replaces_a_deleted_one(sources):
    sources.publish_wheel("0.10.14")
    sources.publish_wheel("0.10.30", suffix=b"another model")
    assert read_files(weights.ensure_weights()) == sources.files


@pytest.mark.parametrize("corrupt_wheel", [False, True])
def test_asset_storage_replaces_a_missing_or_corrupt_wheel(sources, corrupt_wheel):
    if corrupt_wheel:
        sources.publish_wheel(suffix=b"!")
    sources.publish_assets()
    assert read_files(weights.ensure_weights()) == sources.files


def test_weights_with_another_hash_are_never_cached(sources):
    sources.publish_wheel(suffix=b"!")
    sources.publish_assets(suffix=b"!")
    with pytest.raises(StimloopError, match=r"expected SHA-256.*expected SHA-256"):
        weights.ensure_weights()
    assert not sources.cache.exists()


def test_failed_download_names_both_causes_and_the_remedy(sources):
    with pytest.raises(StimloopError, match=r"No matching distribution.*404.*weights import"):
        weights.ensure_weights()


def test_exported_weights_prepare_an_offline_machine(sources, tmp_path):
    sources.publish_wheel()
    invoke_weights("export", tmp_path / "usb drive/weights")
    shutil.rmtree(sources.cache)
    shutil.rmtree(sources.index)
    invoke_weights("import", tmp_path / "usb drive/weights")
    assert read_files(weights.ensure_weights()) == sources.files


def test_import_of_a_corrupt_file_leaves_the_cache_unchanged(sources):
    sources.publish_assets()
    invoke_weights("import", sources.assets)
    (sources.assets / weights.LANDMARKER).write_bytes(b"truncated")
    with pytest.raises(StimloopError, match=f"{weights.LANDMARKER} does not have the expected"):
        invoke_weights("import", sources.assets)
    assert read_files(sources.cache) == sources.files

"""Locates and unpacks the files that commit 1e14641 wrote."""

import json
import tarfile
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
ARCHIVE_FILE = FIXTURE_DIRECTORY / "clinic.tar.xz"
PASSWORDS = {"therapist": "correct horse battery", "monitor": "mot de passe très long"}


def extract_archive(output_directory):
    """Unpacks `home/` (a data directory), `backup.zip` and `expected/` into `output_directory`."""
    with tarfile.open(ARCHIVE_FILE) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def read_json(path):
    return json.loads(path.read_bytes())

"""Groups files into recordings: apps export one file per sensor, often in a zip archive."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from stimloop_capture.sensors.sample_file import FilePath
from stimloop_core.errors import StimloopError

MAX_FILES = 20_000
_TABLE_SUFFIX = re.compile(r"(\.(csv|tsv|txt))(\.gz)?$", re.IGNORECASE)
_ROLES = {
    "linear": r"linear[ _]?accel(?:erometer|eration)",
    "total": r"total[ _]?acceleration",
    "uncalibrated": r"accelerometer[ _]?uncalibrated",
    "acceleration": r"accelerometer|acceleration|accel|acc",
    "gravity": r"gravity",
    "uncalibrated_rotation": r"gyroscope[ _]?uncalibrated",
    "rotation": r"gyroscope|gyro|gyr",
    "metadata": r"metadata",
}
_ROLE = re.compile(
    "(?<![a-z])(?:" + "|".join(f"(?P<{r}>{p})" for r, p in _ROLES.items()) + ")(?![a-z])",
    re.IGNORECASE,
)
_METAMOTION_SUFFIX = re.compile(r"_[\d.]+Hz.*")  # The rate differs between a recording's sensors.


@dataclass
class Export:
    """One recording's files, keyed by the role in each name; `table` if it has none."""

    name: str
    files: dict[str, FilePath] = field(default_factory=dict)


def find_exports(paths: Iterable[Path]) -> list[Export]:
    """Return the recordings in files, directories and zips. A file includes its siblings."""
    exports: dict[str, Export] = {}
    for path in paths:
        if not path.exists():
            raise StimloopError(f"{path} does not exist. Check the name.")
        if path.is_dir():
            entries = _list_directory(path)
        elif path.suffix.lower() == ".zip":
            entries = _list_zip(path, path.name)
        else:
            entries = _list_with_siblings(path)
        for count, (name, file_path) in enumerate(entries):
            if count == MAX_FILES:
                raise StimloopError(
                    f"{path} holds more than {MAX_FILES} tables. Give a part of it."
                )
            role, stem = _parse_role(file_path.name)
            if role != "table":
                directory = PurePosixPath(name).parent
                name = str(directory / stem) if stem or directory.name else path.resolve().name
            export = exports.setdefault(f"{file_path.parent}/{stem}", Export(name))
            export.files.setdefault(role, file_path)
    return list(exports.values())


def _parse_role(name: str) -> tuple[str, str]:
    """Return the file's role, and the stem that it shares with its recording's other files."""
    stem = _METAMOTION_SUFFIX.sub("", _TABLE_SUFFIX.sub("", name))
    if not (matches := [*_ROLE.finditer(stem)]):
        return "table", name
    last = matches[-1]
    return str(last.lastgroup), (stem[: last.start()] + stem[last.end() :]).strip(" _-")


def _list_with_siblings(path: Path) -> Iterator[tuple[str, FilePath]]:
    yield path.name, path
    role, stem = _parse_role(path.name)
    if role != "table":
        for other in sorted(path.parent.glob("*")):
            if other != path and _is_table(other.name) and _parse_role(other.name)[1] == stem:
                yield other.name, other


def _is_table(name: str) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)
    return bool(_TABLE_SUFFIX.search(name)) and not hidden


def _list_directory(directory: Path) -> Iterator[tuple[str, FilePath]]:
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        if path.is_file() and _is_table(name):
            yield name, path
        elif path.is_file() and path.suffix.lower() == ".zip" and not path.name.startswith("."):
            yield from _list_zip(path, name)


def _list_zip(path: Path, name: str) -> Iterator[tuple[str, FilePath]]:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise StimloopError(f"{path} is not a valid zip file. Export it again.") from error
    for member in sorted(filter(_is_table, archive.namelist())):
        yield f"{name}/{member}", zipfile.Path(archive, member)

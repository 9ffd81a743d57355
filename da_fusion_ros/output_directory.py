"""The owner of output directories: it records which files were written with which settings, and protects all others."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from da_fusion_ros.errors import InputError

RECORD_FILE = ".da_fusion.jsonl"
"""An append-only log. A line {"settings": ...} applies to the lines {"files": [...]} that follow it."""


class OutputDirectory:
    """A directory that one command writes with `settings`, a JSON object that includes its inputs."""

    def __init__(self, root: Path, settings: Mapping[str, Any]) -> None:
        self.root = root
        self._settings = json.loads(json.dumps(settings, default=str))
        self._record_path = root / RECORD_FILE
        self._settings_by_file: dict[str, dict[str, Any]] = {}
        self._last_settings: dict[str, Any] | None = None
        if self._record_path.exists():
            self._read_record()

    def is_recorded(self, path: Path) -> bool:
        return path.relative_to(self.root).as_posix() in self._settings_by_file

    def adopt(self, paths: Iterable[Path]) -> None:
        """Treat unrecorded outputs, which the caller has recognised, as written with unknown settings."""
        for name in self._iter_file_names(paths):
            self._settings_by_file.setdefault(name, {})

    def check_replaceable(self, paths: Iterable[Path]) -> None:
        """Raise InputError if one of the paths is, or contains, a file that is not recorded."""
        for name in self._iter_file_names(paths):
            if name not in self._settings_by_file:
                raise InputError(f"{self.root / name} was not written by da-fusion; choose another --out")

    def check_resumable(self, path: Path, ignored_settings: Collection[str] = ()) -> None:
        """Raise InputError unless the file was written with the current settings."""
        self.check_replaceable([path])
        recorded = self._settings_by_file[path.relative_to(self.root).as_posix()]
        differences = [
            f"{name}={recorded[name]!r}, not {value!r}"
            for name, value in self._settings.items()
            if name not in ignored_settings and recorded.get(name, value) != value
        ]
        if differences:
            raise InputError(f"{path} was written with {'; '.join(differences)}; choose another --out")

    def record(self, paths: Iterable[Path]) -> None:
        """Record files as written with the current settings. Call this just before they appear."""
        names = [path.relative_to(self.root).as_posix() for path in paths]
        entries: list[dict[str, Any]] = [{"files": names}]
        if self._last_settings != self._settings:
            entries.insert(0, {"settings": self._settings})
        self.root.mkdir(parents=True, exist_ok=True)
        with self._record_path.open("a") as record:
            record.write("".join(f"{json.dumps(entry)}\n" for entry in entries))
        for entry in entries:
            self._apply_entry(entry)

    def _read_record(self) -> None:
        try:
            for line in self._record_path.read_text().splitlines():
                self._apply_entry(json.loads(line))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._record_path} is corrupt ({error}); delete it or choose another --out") from error

    def _apply_entry(self, entry: dict[str, Any]) -> None:
        if "settings" in entry:
            self._last_settings = entry["settings"]
        else:
            self._settings_by_file |= dict.fromkeys(entry["files"], self._last_settings or {})

    def _iter_file_names(self, paths: Iterable[Path]) -> Iterator[str]:
        return (file.relative_to(self.root).as_posix() for path in paths for file in list_files(path))


def list_files(path: Path) -> list[Path]:
    """Return the files under a directory, a file by itself, or nothing if `path` does not exist."""
    if path.is_dir() and not path.is_symlink():
        return [file for child in path.iterdir() for file in list_files(child)]
    return [path] if path.exists(follow_symlinks=False) else []

"""The hidden folder in which a large run saves its parts, so that it can be resumed."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from fauve.catalog import atomic_output
from fauve.errors import FileError
from fauve.survey.part import SUFFIXES, Part
from fauve.survey.sample import Sample
from fauve.version import __version__

FORMAT_VERSION = 2

_MANIFEST, _LOCK, _PARTS = "run.json", "lock", "[0-9]*.parquet"


def folder_of(output: Path) -> Path:
    """Return the journal's folder. It is hidden so that it is never taken for an input.

    What another version left unfinished cannot be made again by this one, so it is never touched.
    """
    usual = _usual_folder(output)
    return usual.with_name(f"{usual.name}-{__version__}") if _other_version(usual) else usual


def _usual_folder(output: Path) -> Path:
    return output.with_name(f".{output.name}.parts")


def _saved_run(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads((folder / _MANIFEST).read_text("utf-8"))
    return {}


def _other_version(folder: Path) -> str | None:
    """Return the version that saved rows in a folder, unless it is this one."""
    run = _saved_run(folder)
    is_own = (run.get("format_version"), run.get("version")) == (FORMAT_VERSION, __version__)
    return str(run.get("version")) if run and not is_own and any(folder.glob(_PARTS)) else None


def check_version(output: Path, overwrite: bool) -> None:
    """Refuse to start afresh, unasked, what another version has partly done."""
    usual = _usual_folder(output)
    if not overwrite and (version := _other_version(usual)) and not folder_of(output).exists():
        raise FileError(
            output,
            f"another version of fauve ({version}) left a run of it unfinished; finish it with "
            f"that version, or start afresh (--overwrite), which leaves its rows in {usual.name}",
        )


class Journal:
    """The parts finished so far, and their sample. Without a folder, they stay in memory."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.parts: dict[int, list[Part]] = {}
        self.sample, self.n_rows = Sample(), 0

    def add(self, part: Part) -> None:
        self.sample += part.sample
        self.n_rows += len(part)
        if self.folder and not part.path:
            contending = part.sample.where(self.sample.cutoff.passed(part.sample.candidates))
            part = replace(part, sample=contending).saved(self.folder)
        self.parts.setdefault(part.task, []).append(replace(part, sample=Sample()))

    def rows_done(self, task: int) -> int:
        return sum(map(len, self.parts.get(task, [])))

    def is_done(self, task: int) -> bool:
        return task in self.parts and self.parts[task][-1].last

    def recover(self) -> None:
        """Take up the saved parts that follow on from one another, and delete the rest."""
        assert self.folder
        kept = {_MANIFEST, _LOCK}
        for path in sorted(self.folder.glob(_PARTS)):
            part = Part.load(path)
            if part is not None and part.first == self.rows_done(part.task):
                self.add(part)
                kept |= {path.with_suffix(suffix).name for suffix in SUFFIXES}
        _clear(self.folder, kept)

    def discard(self) -> None:
        """Forget the parts, so that the folder is removed when the journal closes."""
        self.parts = {}


@contextmanager
def open_journal(output: Path, manifest: Mapping[str, Any], overwrite: bool) -> Iterator[Journal]:
    """Hold the output for this run alone, and resume what the same run left unfinished.

    The folder is removed at the end, unless it holds parts.
    """
    from filelock import FileLock, Timeout

    folder = folder_of(output)
    folder.mkdir(exist_ok=True)
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise FileError(output, "another run is writing it; wait, or choose another name") from None
    journal = Journal(folder)
    try:
        _start(output, {"format_version": FORMAT_VERSION, **manifest}, overwrite)
        journal.recover()
        try:
            yield journal
        finally:
            if not journal.parts:
                shutil.rmtree(folder, ignore_errors=True)
    finally:
        lock.release()


def _start(output: Path, manifest: Mapping[str, Any], overwrite: bool) -> None:
    folder, text = folder_of(output), json.dumps(manifest)
    earlier = _saved_run(folder)
    if not (change := _difference(earlier, json.loads(text))):
        return
    if earlier and not overwrite and any(folder.glob(_PARTS)):
        raise FileError(
            output,
            f"an unfinished run of it had {change}; run that again to finish it, or discard its "
            f"rows in {folder.name} and start afresh (--overwrite)",
        )
    (folder / _MANIFEST).unlink(missing_ok=True)
    _clear(folder, {_LOCK})
    with atomic_output(folder / _MANIFEST, overwrite=True) as temporary:
        temporary.write_text(text, "utf-8")


def _clear(folder: Path, kept: set[str]) -> None:
    for path in folder.iterdir():
        if path.name not in kept:
            path.unlink()


def _difference(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Name the first thing in which two runs differ, or return ""."""
    if any(earlier.get(key) != now[key] for key in ("format_version", "version")):
        return f"another version of fauve ({earlier.get('version')})"
    if earlier["grid"] != now["grid"]:
        return "another grid"
    for group in ("settings", "reading"):
        for name in earlier[group] | now[group]:
            if (value := earlier[group].get(name)) != now[group].get(name):
                return f"{name} = {json.dumps(value)[:80]}"
    for old, new in zip_longest(earlier["inputs"], now["inputs"]):
        if old != new:
            same = old and new and old[0] == new[0]
            return (
                f"{new[0]} before it changed" if same else f"other inputs (from {(old or new)[0]})"
            )
    return "" if earlier == now else "another shard"

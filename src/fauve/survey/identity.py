"""What makes a run the same run: its inputs, its grid and its settings."""

import hashlib
import json
import math
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fauve.catalog import stored_meta
from fauve.errors import FileError
from fauve.formats.sources import Source, list_files
from fauve.survey.job import Job
from fauve.survey.journal import folder_of
from fauve.survey.plan import Input
from fauve.survey.side_file import same_run, side_file
from fauve.version import __version__

# Every shard looks into the same inputs, so it reads a little of each, and of only so many.
_MOST_SAMPLED, _SAMPLES_PER_FILE, _SAMPLE_BYTES = 1000, 16, 4096


def list_inputs(source: Source | Iterable[Source], output: Path | None) -> list[Input]:
    """Return the files to fit, without what an earlier run wrote among them."""
    files = list_files(source)
    if output is not None and output.is_file():
        own = {_inode(output), _inode(side_file(output))} - {None}
        others = [file for file in files if _inode(file) not in own]
        if len(others) < len(files) and not (others and stored_meta(output)):
            raise FileError(output, "this is also an input; give the output another name")
        files = others
    return [Input.at(file) for file in files]


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def identify(job: Job, inputs: Sequence[Input], shard: tuple[int, int] | None) -> dict[str, Any]:
    """Return what the catalogue records. All the shards of a survey have the same `run`."""
    identity = {"version": __version__, **job.fitter.meta()}
    identity["reading"] = asdict(job.reading) | {"join": job.join}
    files = [(Path(file.path).name, file.size) for file in inputs]
    identity |= {"run": _digest([identity, files]), "n_files": len(inputs), "shard": shard}
    if shard is not None:
        identity["fingerprints"] = _fingerprints(inputs)
    return json.loads(json.dumps(identity, default=float))


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values, default=float).encode()).hexdigest()[:16]


def _fingerprints(inputs: Sequence[Input]) -> dict[str, str]:
    """Return digests by which `merge_shards` tells that shards saw the same files."""
    sampled = inputs[:: math.ceil(len(inputs) / _MOST_SAMPLED)]
    return {
        "content": _digest(list(map(_sampled_checksum, sampled))),
        "paths": _digest([os.path.abspath(file.path) for file in inputs]),  # noqa: PTH100
        "times": _digest([file.modified for file in inputs]),
    }


def _sampled_checksum(file: Input) -> int:
    checksum = 0
    with suppress(OSError), Path(file.path).open("rb", buffering=0) as opened:
        for start in range(0, file.size, max(file.size // _SAMPLES_PER_FILE, _SAMPLE_BYTES)):
            opened.seek(start)
            checksum = zlib.crc32(opened.read(_SAMPLE_BYTES), checksum)
    return checksum


def was_just_written(output: Path, identity: Mapping[str, Any]) -> bool:
    """Tell whether this same run was stopped after it wrote its output, before it tidied up."""
    return folder_of(output).exists() and same_run(identity, stored_meta(output))


def check_unchanged(inputs: Sequence[Input]) -> None:
    """Refuse to finish with rows from two versions of a file."""
    for file in inputs:
        now = Input.at(file.path)
        if now.modified and now != file:
            raise FileError(
                file.path,
                "it changed during the run; start afresh (--overwrite) once it is complete",
            )

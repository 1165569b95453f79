"""What makes a run the same run: its inputs, its grid and its settings."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fauve.catalog import open_catalog
from fauve.errors import FileError
from fauve.formats import list_files
from fauve.survey.job import Job
from fauve.survey.journal import folder_of
from fauve.survey.outputs import side_file
from fauve.survey.plan import Input
from fauve.version import __version__


def list_inputs(source: Any, output: Path | None) -> list[Input]:
    """Return the files to fit, without what an earlier run wrote among them."""
    files = list_files(source)
    if output is not None and output.is_file():
        own = {_inode(output), _inode(side_file(output))} - {None}
        others = [file for file in files if _inode(file) not in own]
        if len(others) < len(files) and not (others and _meta(output)):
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
    digest = hashlib.sha256(json.dumps([identity, files], default=float).encode()).hexdigest()
    identity |= {"run": digest[:16], "n_files": len(inputs), "shard": shard}
    return json.loads(json.dumps(identity, default=float))


def was_just_written(output: Path, identity: Mapping[str, Any]) -> bool:
    """Tell whether this same run was stopped after it wrote its output, before it tidied up."""
    meta = _meta(output) if folder_of(output).exists() else {}
    return all(meta.get(key) == identity[key] for key in ("run", "shard"))


def _meta(catalog: Path) -> Mapping[str, Any]:
    try:
        return open_catalog(catalog)[0].meta
    except FileError:
        return {}


def check_unchanged(inputs: Sequence[Input]) -> None:
    """Refuse to finish with rows from two versions of a file."""
    for file in inputs:
        now = Input.at(file.path)
        if now.modified and now != file:
            raise FileError(
                file.path,
                "it changed during the run; start afresh (--overwrite) once it is complete",
            )

"""Catalogues as astropy's enhanced CSV, whose comments describe the columns in YAML."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from fauve.catalog.csv import read_rows, write_rows
from fauve.catalog.heading import Heading, Rows

# libyaml reads long attachments a hundred times faster, but PyYAML can be built without it.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def describe(heading: Heading, meta: dict[str, Any], **more: str) -> str:
    """Return the YAML from which astropy learns a table's types, units, meanings and `meta`."""
    columns: dict[str, dict[str, Any]] = {
        name: {"name": name, "datatype": "string" if dtype.kind == "S" else dtype.name}
        | ({"unit": heading.units[name]} if name in heading.units else {})
        for name, dtype in heading.dtypes.items()
    }
    for name, (words, ucd) in heading.meanings().items():
        columns[name] |= {"description": words} | ({"meta": {"ucd": ucd}} if ucd else {})
    description = {**more, "datatype": list(columns.values()), "meta": meta}
    return yaml.dump(description, None, _DUMPER, default_flow_style=None, sort_keys=False)


def write(path: Path, heading: Heading, chunks: Iterable[Rows]) -> None:
    meta = {"fauve": heading.record(), "attachments": heading.packed_attachments()}
    lines = ["%ECSV 1.0", "---", *describe(heading, meta, delimiter=",").splitlines()]
    with path.open("wb") as file:
        file.write("".join(f"# {line}\n" for line in lines).encode())
        write_rows(file, list(heading.dtypes), chunks)


def read(path: Path) -> tuple[Heading, Iterator[Rows]]:
    comments = []
    with path.open("rb") as file:
        start = len(file.readline())
        while (line := file.readline()).startswith(b"#"):
            comments.append(line[2:].rstrip())
            start += len(line)
    try:
        description = yaml.load(b"\n".join(comments), _LOADER)
        meta, separator = dict(description.get("meta", {})), description.get("delimiter", " ")
    except (yaml.YAMLError, AttributeError):
        raise ValueError("its comments are not the YAML of an ECSV file") from None
    heading = Heading.from_record(meta.get("fauve")).with_packed(meta.get("attachments", {}))
    return heading, read_rows(path, start, separator, heading.schema())

"""Join the catalogues that the shards of one run wrote."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, chain, starmap
from os import PathLike
from pathlib import Path

from fauve.catalog import check_catalog, open_catalog, write_chunks
from fauve.catalog.heading import Heading, Rows
from fauve.errors import FauveError, FileError
from fauve.formats.sources import Source, list_files
from fauve.survey.attachments import combine
from fauve.survey.outputs import FAILURES_RECORDED
from fauve.survey.prefetch import prefetched
from fauve.survey.side_file import SUFFIX
from fauve.survey.velocities import with_variability
from fauve.wording import first_few


def merge_shards(
    source: Source | Iterable[Source], output: str | PathLike[str], *, overwrite: bool = False
) -> Heading:
    """Write the catalogue that one run would have, if every shard is there just once.

    Args:
        source: the shards' catalogues in any order, as a list, a folder or a pattern.
    """
    check_catalog(output, overwrite=overwrite)
    files = [file for file in list_files(source) if not file.name.endswith(SUFFIX)]
    shards = _in_order([(file, open_catalog(file)[0]) for file in files])
    headings = [heading for _, heading in shards]
    *firsts, n_rows = accumulate((heading.meta["n_rows"] for heading in headings), initial=0)
    heading = reduce(Heading.joined, [h for h in headings if h.meta["n_rows"]] or headings)
    unreadable = [failure for h in headings for failure in h.meta["unreadable"]]
    meta = {**heading.meta, "shard": None, "n_rows": n_rows}
    meta.pop("fingerprints", None)
    meta["n_unreadable"] = sum(heading.meta["n_unreadable"] for heading in headings)
    meta["unreadable"] = unreadable[:FAILURES_RECORDED]
    attached = combine(list(zip(firsts, (h.attachments for h in headings), strict=True)))
    heading = replace(heading, meta=meta, attachments=attached)
    heading, chunks = with_variability(
        heading, lambda: chain.from_iterable(starmap(_counted, shards))
    )
    write_chunks(output, heading, prefetched(chunks), overwrite=overwrite)
    return heading


Shard = tuple[Path, Heading]


def _in_order(shards: Sequence[Shard]) -> list[Shard]:
    found: dict[int, Shard] = {}
    if not shards:
        raise FauveError("there are no catalogues among these files; check the path")
    for shard in shards:
        path, meta, first = shard[0], shard[1].meta, shards[0][1].meta
        if not meta.get("shard"):
            raise FileError(path, "this is not a shard; give what `fauve fit --shard` wrote")
        number, count = meta["shard"]
        if (meta["run"], count) != (first["run"], first["shard"][1]):
            raise FileError(
                path,
                f"its inputs, grid, settings or number of shards differ from those of "
                f"{shards[0][0]}; give the shards of one run",
            )
        if number in found:
            raise FileError(path, f"{found[number][0]} is shard {number} too; give one of them")
        found[number] = shard
    _check_same_files(shards)
    if missing := [f"{i}/{count}" for i in range(1, count + 1) if i not in found]:
        listed = first_few(missing, 10)
        raise FauveError(f"some shards are missing ({listed}); fit them, and give them all")
    return [found[number] for number in sorted(found)]


def _check_same_files(shards: Sequence[Shard]) -> None:
    """Refuse shards whose inputs agree in name and size, but were not the same files.

    A copy in another place may have other times, but a file that stayed in its place may not.
    """
    prints = {p: h.meta["fingerprints"] for p, h in shards if "fingerprints" in h.meta}
    first_at: dict[str, Path] = {}
    for path, own in prints.items():
        if own["content"] != prints[first := next(iter(prints))]["content"]:
            raise FileError(
                path,
                f"its inputs have the names and sizes of those of {first}, but other contents; "
                "fit all the shards from the same files",
            )
        if own["times"] != prints[earlier := first_at.setdefault(own["paths"], path)]["times"]:
            raise FileError(
                path,
                f"an input was changed or replaced between this shard and {earlier}; fit the "
                "earlier shards again",
            )


def _counted(path: Path, heading: Heading) -> Iterator[Rows]:
    n_rows = 0
    for rows in open_catalog(path)[1]:
        n_rows += len(rows)
        yield rows
    if n_rows != heading.meta["n_rows"]:
        raise FileError(path, "rows have been lost from it or added to it; fit this shard again")

"""Find a model's parameters: in its file's name, in its header, or in a table."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.names import ERROR_WORDS, letters, words
from fauve.formats.sheet import as_number
from fauve.formats.tables import RowIndex

USUAL_KEYS = {
    "teff": ("teff", "phxteff", "t_eff"),
    "logg": ("logg", "phxlogg", "log_g"),
    "mh": ("mh", "phxm_h", "m_h", "meta", "metal", "metallicity", "[m/h]", "log_z"),
    "feh": ("feh", "fe_h", "[fe/h]"),
    "alpha": ("alpha", "phxalpha", "afe", "alpha_fe"),
}
"""The header keys that are tried when none are named."""

# Columns that say how well something was measured, or where it is. They are never axes.
_NOT_A_PARAMETER = re.compile(
    r"(.*_)?(err|error|errors|unc|uncertainty|snr|s_n|chi2|chisq|flag|flags)(_.*)?"
    r"|sn|weight|ra|dec|index|row|unnamed.*|\d*"
)
_ABOUT_A_PARAMETER = [
    form
    for word in (*ERROR_WORDS, "lower", "upper", "min", "max")
    for form in (word + "{}", "{}" + word)
]

_FIELD = re.compile(r"\{(\w+)(?::(\d+))?(?:([*/])(-?[\d.]*[1-9][\d.]*))?\}")
_LEADING_NUMBER = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\w.,])")


class Pattern:
    """A file name with fields, such as "da{teff}_{logg/100}*".

    A field matches a number, whose sign may be written m or p. `{name:3}` takes just three digits,
    `{name/100}` or `{name*100}` scales it, and `*` matches any text.
    """

    def __init__(self, pattern: str) -> None:
        self._fields = _FIELD.findall(pattern)
        self.names = [name for name, *_ in self._fields]
        literals = _FIELD.split(pattern)[::5]
        if not self.names or len(set(self.names)) < len(self.names) or "{" in "".join(literals):
            raise FauveError(
                f"the pattern {pattern!r} needs distinct fields, as in 'da{{teff}}_{{logg/100}}*'"
            )
        parts = ["[^/]*?".join(map(re.escape, re.split(r"\*+", literal))) for literal in literals]
        digits = (rf"\d{{{size}}}" if size else r"\d+(?:\.\d+)?" for _, size, _, _ in self._fields)
        fields = [f"([-+mp]?{number})" for number in digits]
        body = "".join(part + field for part, field in zip(parts, [*fields, ""], strict=True))
        self._regex = re.compile(rf"(?:^|/){body}(?:\.[A-Za-z]\w*)*$")

    def match(self, path: Path) -> dict[str, float] | None:
        if not (found := self._regex.search(path.as_posix())):
            return None
        values = {}
        for text, (name, _, operation, factor) in zip(found.groups(), self._fields, strict=True):
            value = float(text.replace("m", "-").replace("p", "+"))
            scale = float(factor or 1)
            values[name] = (value / scale if operation == "/" else value * scale) + 0.0
        return values


def from_table(table: Any, files: list[Path]) -> dict[Path, dict[str, float]]:
    """Return the parameters in each file's row. Files with no row are left out."""
    index = RowIndex(table)
    table = index.table
    if not (column := table.file_column):
        raise FauveError(
            f"{table.source} has no column `file`; add one, with each model's file name"
        )
    rows = index.find_files(np.array([str(file) for file in files]))
    if len(absent := np.delete(table[column], rows[rows >= 0])):
        raise FauveError(
            f"{table.source} lists {absent[0]}, which is not once among the models; mend it"
        )
    numeric = [name for name in table if any(map(_is_meant_as_number, table[name][:9]))]
    others = {form.format(letters(name)) for name in numeric for form in _ABOUT_A_PARAMETER}
    columns = {
        name: table.numbers(name)
        for name in numeric
        if name not in (column, table.id_column)
        and letters(name) not in others
        and not _NOT_A_PARAMETER.fullmatch("_".join(words(name)))
    }
    for name, values in columns.items():
        if len(empty := np.flatnonzero(~np.isfinite(values))) not in (0, len(values)):
            raise FauveError(
                f"{table.source} has no {name} for {table[column][empty[0]]}; give it, or remove "
                "that row or that column"
            )
    columns = {name: values for name, values in columns.items() if np.isfinite(values).all()}
    found = ((file, row) for file, row in zip(files, rows, strict=True) if row >= 0)
    return {file: {name: values[row] for name, values in columns.items()} for file, row in found}


def _is_meant_as_number(cell: object) -> bool:
    """Tell a number, even one that cannot be read such as "4,000.0", from a note."""
    return as_number(cell) is not None or bool(re.fullmatch(r"[-+]?\d[\d.,'\s]*", str(cell)))


def either(look_up: Callable[[str], Any], others: Mapping[str, float]) -> Callable[[str], Any]:
    """Return a look-up that turns to `others` where a header has no value."""
    return lambda key: others.get(key) if (value := look_up(key)) is None else value


def usual_keys(look_up: Callable[[str], Any]) -> dict[str, str]:
    """Return the parameters that a header states under their usual keys."""
    found = {name: [k for k in keys if look_up(k) is not None] for name, keys in USUAL_KEYS.items()}
    if not any(found.values()):
        raise FauveError(
            "the header states no teff, logg or mh; say where the parameters are, with --pattern, "
            "--header or --table"
        )
    return {name: keys[0] for name, keys in found.items() if keys}


def from_header(keys: Mapping[str, str], look_up: Callable[[str], Any]) -> dict[str, Any]:
    """Return each key's number, such as 10000 from "10000 K (effective temperature)"."""
    values: dict[str, Any] = {}
    for name, key in keys.items():
        value = look_up(key.lower())
        if getattr(value, "ndim", 0):
            values[name] = np.asarray(value[:], float)
        elif number := _LEADING_NUMBER.match(str(value)):
            values[name] = float(number[1])
        else:
            raise FauveError(
                f"the header gives no number for {key}; mend it, or leave this file out"
            )
    return values

"""A page: sections of text, tables and pictures, rendered as one HTML file."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from fauve.catalog import check_output
from fauve.errors import FileError
from fauve.report.pictures import DOTS_PER_INCH, as_png, drawn
from fauve.version import __version__
from fauve.wording import Cells

_SCREEN_DOTS_PER_INCH = 100


@dataclass(frozen=True)
class Picture:
    """A PNG in base 64, with its width on the screen."""

    png: str
    width: int
    caption: str

    @staticmethod
    def of(draw: Callable[..., Any], *arguments: Any, caption: str, **settings: Any) -> Picture:
        """Draw with one of the functions of `fauve.plot`."""
        with drawn(draw, *arguments, **settings) as figure:
            png = base64.b64encode(as_png(figure, DOTS_PER_INCH)).decode()
        return Picture(png, round(figure.get_figwidth() * _SCREEN_DOTS_PER_INCH), caption)


@dataclass(frozen=True)
class Table:
    """Cells of text. The columns in `words` are set to the left, and figures to the right."""

    cells: Cells
    words: Sequence[int] = (0,)


Parts = Iterator[str | Table | Picture]


@dataclass(frozen=True)
class Section:
    """Paragraphs, tables and pictures under a heading. One without any is left out."""

    title: str
    parts: Sequence[str | Table | Picture] = ()


@dataclass(frozen=True)
class Page:
    """A report. `headlines` maps a few words to the figure that stands above them."""

    title: str
    summary: str
    sections: Sequence[Section]
    headlines: dict[str, str] = field(default_factory=dict)

    def render(self, title: str | None = None) -> str:
        """Return the HTML, in which all text stays text."""
        from jinja2 import Environment, PackageLoader, StrictUndefined

        environment = Environment(
            loader=PackageLoader("fauve.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return environment.get_template("page.html").render(
            title=title or self.title,
            summary=self.summary,
            headlines=self.headlines,
            sections=[section for section in self.sections if section.parts],
            version=__version__,
        )


def check_page(path: str | PathLike[str], *, overwrite: bool) -> None:
    """Refuse a page that could not be written, before any work is spent on it."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise FileError(path, "a report is a web page; end its name in .html")
    check_output(path, overwrite=overwrite)

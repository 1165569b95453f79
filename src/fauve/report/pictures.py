"""Figures as files, in fauve's own style. No window opens, and pyplot's state is left alone."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from fauve.catalog import atomic_output

DOTS_PER_INCH = 150

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.45",
    "axes.formatter.useoffset": False,
    "xtick.color": "0.3",
    "ytick.color": "0.3",
}


@contextmanager
def drawn(draw: Callable[..., Any], *arguments: Any, **settings: Any) -> Iterator[Figure]:
    """Yield a new figure on which a function of `fauve.plot` has drawn, to be saved at once."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Users' names may be in any script.
        draw(*arguments, ax=(figure := Figure(layout="constrained")), **settings)
        yield figure


def as_png(figure: Figure, dots_per_inch: float) -> bytes:
    """Return a PNG of 256 colours, which is a third of the usual size."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    figure.set_dpi(dots_per_inch)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombuffer("RGBA", size, pixels).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(file := io.BytesIO(), "png")
    return file.getvalue()


def write_picture(figure: Figure, path: str | PathLike[str], *, overwrite: bool) -> None:
    """Write the format that the suffix names."""
    with atomic_output(path, overwrite=overwrite) as temporary:
        figure.savefig(temporary, dpi=DOTS_PER_INCH)

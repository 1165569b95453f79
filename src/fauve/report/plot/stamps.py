"""The figure of a fit to an image stamp."""

from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.report.plot.canvas import SIGNED, extent, panels
from fauve.result import Result


def stamp(result: Result, row: int = 0, *, ax: Any = None) -> Any:
    """Draw a stamp, its model and its residual, from a fit made with `keep_model=True`.

    Pixels without data are blank. There are three panels.
    """
    if np.ndim(result.arrays.get("residuals", ())) != 3:
        raise FauveError("the result has no models of images; fit stamps with keep_model=True")
    model, residuals = result.arrays["model"][row], result.arrays["residuals"][row]
    axes = panels(ax, (9.0, 2.8), 1, 3, sharex=True, sharey=True)[0]
    low, high = extent(np.append(model, model + residuals), 0, 0)
    reach = np.abs(extent(residuals, 0, 0)).max()
    flux = {"cmap": "magma", "vmin": low, "vmax": high}
    views = {
        "data": (model + residuals, flux),
        "model": (model, flux),
        "residual": (residuals, {"cmap": SIGNED, "vmin": -reach, "vmax": reach}),
    }
    for each, (title, (pixels, paint)) in zip(axes, views.items(), strict=True):
        image = each.imshow(pixels, origin="lower", interpolation="nearest", **paint)
        each.set(title=title, xlabel="x")
        each.locator_params(nbins=4, integer=True)
        if title != "data":
            each.figure.colorbar(image, ax=each)
    axes[0].set_ylabel("y")
    return axes

"""`fauve compile`."""

import tempfile
from pathlib import Path
from typing import Any

import click

from fauve.cli.console import long_progress

_KINDS_OF_FIT: tuple[dict[str, Any], ...] = (
    {"keep_model": True},
    {"continuum": None, "rv": False, "robust": False},
    {"method": "matisse"},
    {"method": "kernel"},
    {"elements": True},
    {"binary": True},
)


@click.command("compile")
def compile_kernels() -> None:
    """Compile the kernels for this machine now, so that no later fit has to wait.

    On a cluster, run it once on a compute node.
    """
    import numpy as np

    import fauve

    star = {"teff": 5500, "logg": 4.3, "mh": 0, "alpha": 0}
    wavelength = np.geomspace(4000, 8800, 3400)
    coarse = fauve.Spectra(np.ones(3400), wavelength=wavelength, medium="air", resolution=1800)
    gaia = fauve.simulate("rvs", 4, stars=star)
    optical = fauve.simulate("optical", 4, stars=star, like=coarse)
    fits = [("rvs-raw", gaia, settings) for settings in _KINDS_OF_FIT]
    fits += [("rvs", gaia, {}), ("optical", optical, {})]
    with long_progress("Compiling") as progress, tempfile.TemporaryDirectory() as folder:
        for done, (grid, spectra, settings) in enumerate(fits):
            progress(done, len(fits))
            fauve.fit(grid, spectra, **settings).write(Path(folder, f"{done}.fits"))
        # Files bring kernels of their own, and text gives the flux in double precision.
        fauve.write_spectra(bulk := Path(folder, "bulk.csv.gz"), gaia)
        columns = np.column_stack([gaia.wavelength, gaia.flux[0], np.full(gaia.n_pixels, 0.02)])
        np.savetxt(text := Path(folder, "star.txt"), columns, "%12.4f")
        fauve.fit("rvs", bulk)
        fauve.fit("rvs", text, medium="vacuum", resolution=11_500)
        profile = np.exp(-0.125 * np.arange(-7, 8) ** 2)
        fauve.fit_gaussians(np.outer(profile, profile), 0.01)
    click.echo("The kernels are compiled.")

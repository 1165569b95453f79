"""Draw the manual's pictures: python scripts/draw_pictures.py ../shared/data"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import fauve
from fauve import plot
from fauve.assess.population import Population
from fauve.models.gaussian.shapes import gaussian, pixel_grid
from fauve.report.pictures import as_png, drawn

PICTURES = Path(__file__).resolve().parents[1] / "docs" / "pictures"
MOST_BYTES = 80_000


def save(name, draw, *arguments, **settings):
    """Write a picture as sharp as its size allows."""
    with drawn(draw, *arguments, **settings) as figure:
        for dots_per_inch in range(140, 50, -10):
            if len(png := as_png(figure, dots_per_inch)) < MOST_BYTES:
                break
    (PICTURES / f"{name}.png").write_bytes(png)
    print(f"{name}.png: {len(png) / 1e3:.0f} kB at {dots_per_inch} dots an inch")


def survey(fitter, n=200_000):
    stars = Population(fitter.grid, snr=(80, 400))
    return fauve.Result.concatenate([fitter.fit(chunk) for chunk in stars.chunks(n)])


def stamp(rng):
    source = gaussian(pixel_grid((25, 25)), amplitude=20, x=12.2, y=11.6, sx=3.5, sy=2.5, beta=0.5)
    pixels = source + rng.standard_normal(source.shape)
    return fauve.fit_gaussians(pixels, error=1.0, keep_model=True)


def decay(t, amplitude, time, level):
    return amplitude * np.exp(-t / time) + level


def main(data):
    rng, grid, plain = np.random.default_rng(0), fauve.read_grid("rvs"), fauve.Fitter("rvs-raw")
    star = fauve.read_spectra(data / "spectra" / "gaia_rvs" / "Kepler-93.csv")
    save("star", plot.spectrum, star, fauve.fit(grid, star, keep_model=True))
    save("kiel", plot.kiel, survey(plain), colour="mh")
    save("calibration", plot.calibration, grid)
    save("coverage", plot.grid_coverage, grid)
    save("stamp", plot.stamp, stamp(rng))

    giant = {"teff": 4800, "logg": 2.5, "mh": -0.3, "alpha": 0.1}
    seen = fauve.simulate(plain.grid, 1, stars=giant, snr=100)
    save("projection_vectors", plot.projection_vectors, plain.projection_vectors(seen))
    save("information", plot.information, fauve.forecast(plain.grid, giant))
    save("accuracy", plot.accuracy, fauve.validate(plain.grid))

    t = np.linspace(0, 5, 40)
    y = decay(t, 3, 1.5, 0.5) + 0.2 * rng.standard_normal(len(t))
    fit = partial(fauve.fit_model, decay, t, start=[3.3, 2.3, 0], error=0.2)
    save("surface", plot.surface, fit, y, ranges={"time": (0.7, 3.5)})
    save("corner", plot.corner, fit(y, optimiser="mcmc", bounds={"time": (0.1, 10)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

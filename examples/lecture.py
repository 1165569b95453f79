"""The worked example of B. Nikolic, "Statistics for Astronomy IV: Maximum Likelihood" (2008).

Run it as `python examples/lecture.py [FIGURE.png]`.
"""

import sys

import numpy as np

import fauve
from fauve.imaging.planning import condon_errors, on_off_snr
from fauve.imaging.quick import centroid, peak_pixel, projections
from fauve.models.gaussian.shapes import gaussian, pixel_grid

# The peak is five times the noise in a pixel.
TRUTH = {"amplitude": 5.0, "x": 20.3, "y": 19.6, "sx": 4.0, "sy": 3.0, "beta": 0.0}
NOISE = 1.0
XY = pixel_grid((41, 41))
SOURCE = gaussian(XY, **TRUTH)


def maximum_likelihood(stamps, **settings):
    return fauve.fit_gaussians(stamps, NOISE, form="lecture", fixed={"background": 0}, **settings)


ESTIMATORS = {
    "peak pixel": peak_pixel,
    "centroid": centroid,
    "projections": projections,
    "maximum likelihood": maximum_likelihood,
}


def simulate(estimator, n=4000):
    truth = {name: TRUTH[name] for name in estimator(SOURCE).names if name in TRUTH}
    return fauve.monte_carlo(estimator, SOURCE, NOISE, truth=truth, n=n)


def show(label, figures):
    print(f"{label:<34}" + "".join(f"{figures.get(name, ''):>11.7}" for name in TRUTH))


def as_text(names, values):
    return {name: f"{value:.4f}" for name, value in zip(names, values, strict=True)}


def draw(path, image, fit, simulations, bound):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.6), layout="constrained")
    *panels, histogram = figure.subplots(1, 4, width_ratios=[1, 1, 1, 1.5])
    pictures = {"Data": image, "Fit": fit["model"][0], "Residuals": fit["residuals"][0]}
    for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture, origin="lower", vmin=-3, vmax=7)
        panel.set(title=title, xlabel="x", ylabel="y")
    offsets = np.linspace(-4, 4, 81)
    for label, found in simulations.items():
        histogram.hist(found["x"] - TRUTH["x"], offsets, density=True, histtype="step", label=label)
    fine, sigma = np.linspace(-1, 1, 201), bound["x_error"][0]
    density = np.exp(-0.5 * (fine / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    histogram.plot(fine, density, "k:", label="Cramér-Rao bound")
    histogram.set(title="Monte Carlo", xlabel="error in x (pixels)", ylabel="density", ylim=(0, 5))
    histogram.legend(fontsize="small", frameon=False, ncols=2)
    figure.savefig(path, dpi=110)


def main(figure=None):
    image = SOURCE + NOISE * np.random.default_rng(0).standard_normal(SOURCE.shape)
    fit = maximum_likelihood(image, keep_model=True)
    print(f"One image, fitted:\n{fit}\n")

    simulations = {label: simulate(estimator) for label, estimator in ESTIMATORS.items()}
    bound = fauve.cramer_rao(gaussian, XY, TRUTH, NOISE)
    closed = condon_errors(TRUTH["amplitude"], TRUTH["sx"], TRUTH["sy"], NOISE)
    print(" " * 34 + "".join(f"{name:>11}" for name in TRUTH))
    for statistic in ("bias", "scatter"):
        for label, found in simulations.items():
            show(f"{statistic}, {label}", as_text(found.names, getattr(found, statistic)))
    show("Cramér-Rao bound, numerical", as_text(bound.names, bound.errors[0]))
    show("Condon's closed forms", as_text(closed, closed.values()))

    correlation = np.corrcoef(*(simulations["maximum likelihood"][n] for n in ("amplitude", "sx")))
    print(f"\nAmplitude and sx correlate at {correlation[0, 1]:.2f}; Equation 28 gives -0.5.")
    print(f"Where staring reaches S/N 10, on-off reaches {on_off_snr(1, 100, noise=1):.0f}.")
    if figure:
        draw(figure, image, fit, simulations, bound)


if __name__ == "__main__":
    main(*sys.argv[1:2])

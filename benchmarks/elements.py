"""Single elements: scatter and coverage on computed stars, and what they cost."""

import numpy as np

import fauve
from benchmarks.harness import DATA, seconds, show
from fauve.grid.responses import symbol
from fauve.spectra.resampling import resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

LAMOST_PIXELS, LAMOST_RESOLUTION = (
    np.exp(np.arange(np.log(3800), np.log(8900), np.log(10) / 1e4)),
    1800,
)

TARGETS = {
    "elements": {"ca_fe": 0.04, "si_fe": 0.065, "s_fe": 0.11, "ti_fe": 0.115},
    "optical": {"c_fe": 0.035, "mg_fe": 0.035, "ca_fe": 0.02, "ti_fe": 0.025},
}

# Coverage is not worth quoting for an element that fewer distinct stars measure.
FEWEST_STARS = 10


def scatter(differences):
    return 1.4826 * np.nanmedian(np.abs(differences))


def computed(name, snr, copies):
    """Return noisy copies of a truth set, and its columns. The optical one is smoothed."""
    truth = np.load(DATA / "spectra" / f"truth_{name}.npz")
    wavelength, flux, resolution = truth["wavelength"], truth["flux"], float(truth["resolution"])
    if name == "optical":
        sigma = np.sqrt(LAMOST_RESOLUTION**-2 - resolution**-2) / FWHM_PER_SIGMA
        flux = resampling(np.log(wavelength), np.log(LAMOST_PIXELS), sigma)(flux)
        wavelength, resolution = LAMOST_PIXELS, LAMOST_RESOLUTION
    flux, values = (np.tile(array, (copies, 1)) for array in (flux, truth["parameters"]))
    flux = flux + np.random.default_rng(snr).standard_normal(flux.shape, np.float32) / snr
    spectra = fauve.Spectra(
        flux, 1 / snr, wavelength=wavelength, medium="air", resolution=resolution
    )
    return spectra, dict(zip(truth["names"], values.T, strict=True))


def on_computed_stars(name, grid, copies=10):
    fitter = fauve.Fitter(grid, elements=True)
    for snr in (100, 30):
        spectra, truth = computed(name, snr, copies)
        found = fitter.fit(spectra).to_dict()
        star = np.arange(len(spectra)) % (len(spectra) // copies)
        print(f"{name}, S/N {snr}: measured, scatter above [M/H] = -1 (odd stars alone), coverage")
        for ratio in (ratio for ratio in truth if ratio.endswith("_fe")):
            misses, rich = found[ratio] - truth[ratio], truth["mh"] > -1
            measured, limited = np.isfinite(misses), np.isfinite(found[f"{ratio}_limit"])
            text = f"{measured.mean():.0%}"
            if len(np.unique(star[measured])) >= FEWEST_STARS:
                covered = np.mean(np.abs(misses[measured]) < found[f"{ratio}_error"][measured])
                blind = scatter(misses[rich & (star % 2 == 1)])
                text += f" {scatter(misses[rich]):.3f} ({blind:.3f}) {covered:.0%}"
            target = TARGETS[name].get(ratio) if snr == 100 else None
            held = (
                np.mean(truth[ratio][limited] < found[f"{ratio}_limit"][limited])
                if limited.any()
                else 1
            )
            show(
                f"  {symbol(ratio)}; {limited.mean():.0%} have limits, of which {held:.0%} hold",
                text,
                f"{target}, " * bool(target) + "60 to 78%",
            )


def cost(what, spectra):
    plain, joint = (fauve.Fitter(elements=wanted, threads=1) for wanted in (False, True))
    ratio = seconds(lambda: joint.fit(spectra)) / seconds(lambda: plain.fit(spectra))
    show(f"time with elements over that without, {what}", f"{ratio:.2f}", "under 3")


def main():
    on_computed_stars("elements", "rvs-raw")
    on_computed_stars("optical", "optical-raw")
    cost("simulated Gaia", fauve.simulate("rvs", 4000, snr=(20, 150), seed=1))


if __name__ == "__main__":
    main()

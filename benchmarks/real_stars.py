"""The calibration on real stars that took no part in it."""

import time
from dataclasses import replace
from functools import cache

import numpy as np

import fauve
from benchmarks.harness import DATA, show
from benchmarks.spectra import rate
from fauve.formats import match_rows
from fauve.spectra.resampling import resampling
from fauve.spectra.sky import NIGHT_SKY
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, SPEED_OF_LIGHT, convert_medium
from scripts.build_grids import with_galactic_alpha

NAMES = ("teff", "logg", "mh")
N_FOLDS = 5


def columns(table, form="{}"):
    return np.column_stack([table[form.format(name)] for name in NAMES])


def is_scored(labels):
    return ((labels >= [4100, 1.1, -2.4]) & (labels <= [7000, 4.9, 0.45])).all(axis=1)


@cache
def indo_us():
    """Return the spectra, their table, and which stars are in the range that is scored."""
    table = fauve.read_table(DATA / "spectra" / "indo_us_labels.csv")
    return fauve.read_spectra(DATA / "spectra" / "indo_us.npz"), table, is_scored(columns(table))


def calibrate_on(rows, assume_alpha=True):
    spectra, table, _ = indo_us()
    labels = {name: column[rows] for name, column in table.items()}
    labels = with_galactic_alpha(labels) if assume_alpha else labels
    return fauve.calibrate("rvs-raw", spectra[rows], labels)


def folds_of(n_folds=N_FOLDS):
    return np.random.default_rng(5).permutation(len(indo_us()[0])) % n_folds


def nested_fitter(n_folds=N_FOLDS, assume_alpha=True):
    """Return a function that fits each star with a grid calibrated, from scratch, without it."""
    folds = folds_of(n_folds)
    return held_out({k: calibrate_on(folds != k, assume_alpha) for k in range(n_folds)}, folds)


def held_out(grids, folds):
    """Return a function that fits each spectrum with the grid that lacks its fold."""
    fitters = {fold: fauve.Fitter(grids[fold]) for fold in sorted(grids)}
    order = np.argsort(np.argsort(folds, kind="stable"))

    def fit(spectra):
        parts = [fitter.fit(spectra[folds == k]) for k, fitter in fitters.items()]
        return fauve.Result.concatenate(parts).select(order)

    return fit


def degraded(spectra, snr):
    error = np.nanmedian(spectra.flux, axis=1, keepdims=True) / snr
    noise = np.random.default_rng(0).standard_normal(spectra.flux.shape)
    return replace(spectra, flux=spectra.flux + error * noise, error=error)


def score(result, labels, rows):
    """Return the scatter, the rms of unflagged stars, the coverage and the unflagged share."""
    misses, clean = np.abs(result.values[:, :3] - labels)[rows], result.flags[rows] == 0
    covered = (misses < result.errors[rows, :3]).sum(axis=0) / np.isfinite(misses).sum(axis=0)
    rms = np.sqrt(np.nanmean(misses[clean] ** 2, axis=0)) if clean.any() else np.full(3, np.nan)
    return 1.4826 * np.nanmedian(misses, axis=0), rms, covered, clean.mean()


def alpha_response(fit):
    """Return the median rise in fitted [alpha/Fe] when spectra are given that of +0.2 dex."""
    (spectra, table, scored), models = indo_us(), fauve.Fitter("rvs-raw")
    points = np.c_[columns(table).clip(*models.grid.bounds[:, :3]), np.full(len(spectra), 0.1)]
    ratio = models.predict(points + np.array([0, 0, 0, 0.2]), spectra) / models.predict(
        points, spectra
    )
    rise = fit(replace(spectra, flux=spectra.flux * ratio))["alpha"] - fit(spectra)["alpha"]
    return np.median(rise[scored])


def with_few_references(count, draws):
    """Return the scatter of the other stars, pooled over random choices of the references."""
    (spectra, table, scored), rng = indo_us(), np.random.default_rng(0)
    misses = []
    for _ in range(draws):
        chosen = np.isin(np.arange(len(spectra)), rng.choice(np.flatnonzero(scored), count, False))
        result = fauve.fit(calibrate_on(chosen, assume_alpha=False), spectra[scored & ~chosen])
        misses.append(result.values[:, :3] - columns(table)[scored & ~chosen])
    return 1.4826 * np.median(np.abs(np.vstack(misses)), axis=0)


def other_instrument(name, **settings):
    """Return the default fit of the labelled stars, their labels, and the labels' errors."""
    spectra = fauve.read_spectra(DATA / "spectra" / name)
    table = fauve.read_table(DATA / "spectra" / f"{name}_labels.csv")
    match = match_rows(table, spectra)
    rows = match.rows[match.found]
    errors = columns(table, "{}_error")[rows] if "teff_error" in table else 0
    return (
        spectra[match.found],
        fauve.fit("rvs", spectra[match.found], **settings),
        columns(table)[rows],
        errors,
    )


@cache
def lamost():
    """Return what `other_instrument` does, and which stars are above S/N 40 in the window."""
    spectra, result, labels, errors = other_instrument("lamost", vsini=False)
    window = (spectra.wavelength > 8442) & (spectra.wavelength < 8722)
    bright = np.nanmedian((spectra.flux / spectra.error)[:, window], axis=1) > 40
    return spectra, result, labels, errors, bright


def as_lamost_sees_them(stars, rng):
    """Give Indo-US stars the pixels, flux and errors of bright LAMOST spectra, and real faults.

    Those are what the models leave of the faint spectra, which is mostly the sky and its noise.
    """
    spectra, result, labels, _, bright = lamost()
    inner = (spectra.wavelength > 8456) & (spectra.wavelength < 8708)
    points = with_galactic_alpha(dict(zip(NAMES, labels.T, strict=True))) | {"rv": result["rv"]}
    models = fauve.Fitter("rvs").predict(points, spectra)[:, inner]
    wavelength, flux, error = (
        a[..., inner] for a in (spectra.wavelength, spectra.flux, spectra.error)
    )
    whole = np.isfinite(flux + error + models).all(axis=1)
    hosts, donors = (rng.choice(np.flatnonzero(whole & b), len(stars)) for b in (bright, ~bright))
    rest = np.log(convert_medium(stars.wavelength, stars.medium, "vacuum"))
    kernel = np.sqrt(spectra.resolution**-2 - (1.15 / 8580) ** 2) / FWHM_PER_SIGMA
    seen = np.empty((len(stars), len(wavelength)))
    for i, (host, donor) in enumerate(zip(hosts, donors, strict=True)):
        shifted = np.log(wavelength) - result["rv"][host] / SPEED_OF_LIGHT
        star = resampling(rest, shifted, kernel)(stars.flux[i : i + 1])[0]
        ratio = flux[donor] / models[donor]
        continuum = np.polynomial.Polynomial.fit(wavelength, ratio, 3)(wavelength)
        more_noise = max(np.median(error[host]) ** 2 - np.median(error[donor]) ** 2, 0) ** 0.5
        seen[i] = star * np.median(flux[host]) / np.ma.median(np.ma.masked_invalid(star))
        seen[i] += flux[donor] - continuum * models[donor] + rng.normal(0, more_noise, len(star))
    return fauve.Spectra(
        seen, error[hosts], wavelength=wavelength, medium="vacuum", resolution=spectra.resolution
    )


def triple(values, form=(".0f", ".3f", ".3f")):
    return " / ".join(map(format, values, form))


def _show_scores(what, result, labels, rows, targets=("", "", "", "")):
    scatter, rms, covered, clean = score(result, labels, rows)
    show(f"{what}: scatter", triple(scatter), targets[0])
    show(f"{what}: rms of unflagged stars", triple(rms), targets[1])
    show(f"{what}: coverage", triple(covered, [".0%"] * 3), targets[2])
    show(f"{what}: unflagged", f"{clean:.0%}", targets[3])


def main():
    spectra, table, scored = indo_us()
    labels, fit = columns(table), nested_fitter()
    result = fit(spectra)
    show(
        "Indo-US, plain models: scatter",
        triple(score(fauve.fit("rvs-raw", spectra), labels, scored)[0]),
    )
    targets = "<= 55 / 0.12 / 0.05", "<= 100 / 0.22 / 0.09", "60 to 78%", ">= 85%"
    _show_scores("Indo-US", result, labels, scored, targets)
    _show_scores(
        "No alpha assumed", nested_fitter(assume_alpha=False)(spectra), labels, scored, targets
    )
    _show_scores("Against the literature", result, columns(table, "literature_{}"), scored)
    for snr in (50, 20):
        _show_scores(
            f"At S/N {snr}", fit(degraded(spectra, snr)), labels, scored, ("", "", targets[2], "")
        )
    coarse = as_lamost_sees_them(spectra, np.random.default_rng(0))
    _show_scores("As LAMOST sees them", fit(coarse), labels, scored)
    beyond = (labels[:, 0] > 8500) | (labels[:, 0] < 3500)
    show(
        "Flagged, of those above 8500 K or below 3500 K",
        f"{np.mean(result.flags[beyond] != 0):.0%}",
        ">= 95%",
    )
    show("[alpha/Fe] that comes back of +0.2", f"{alpha_response(fit):.3f}", ">= 0.14")
    show("30 reference stars: scatter", triple(with_few_references(30, 8)), "<= 100 / 0.28 / 0.09")
    start = time.perf_counter()
    calibrate_on(slice(None))
    show("Calibrating on all stars", f"{time.perf_counter() - start:.1f} s", "< 60 s")

    _, result, labels, _ = other_instrument("gaia_rvs")
    for i, name in enumerate(result["id"]):
        misses = result.values[i, :3] - labels[i]
        show(f"Gaia {name}: difference", triple(misses))
        show(
            f"Gaia {name}: in our errors",
            triple(misses / result.errors[i, :3], [".1f"] * 3),
            "within 2.5",
        )
    spectra, result, labels, errors, bright = lamost()
    show(
        f"LAMOST, {bright.sum()} above S/N 40: scatter",
        triple(score(result, labels, bright)[0]),
        "<= 260 / 0.5 / 0.24",
    )
    draws = np.random.default_rng(0).choice(np.flatnonzero(bright), (1000, bright.sum()))
    resampled = [score(result, labels, rows)[0] for rows in draws]
    show("LAMOST: error of that scatter, by bootstrap", triple(np.std(resampled, axis=0)))
    scatters = []
    for factor in 0.5, 0.7, 0.8, 1, 1.2, 1.4, 2:
        sky = replace(NIGHT_SKY, residue=factor * NIGHT_SKY.residue)
        seen = replace(spectra, instrument=fauve.Instrument(sky=sky))
        scatters.append(score(fauve.fit("rvs", seen, vsini=False), labels, bright)[0])
    show("LAMOST: least scatter, at half to twice the airglow", triple(np.min(scatters, axis=0)))
    show("LAMOST: greatest", triple(np.max(scatters, axis=0)))
    misses = (result.values[:, :3] - labels)[bright]
    show("LAMOST: rms, flagged stars included", triple(np.sqrt(np.mean(misses**2, axis=0))))
    show("LAMOST: unflagged", f"{np.mean(result.flags[bright] == 0):.0%}")
    pulls = np.abs(result.values[:, :3] - labels) / np.hypot(result.errors[:, :3], errors)
    show(
        "LAMOST, all 40: coverage with the labels' errors",
        triple((pulls < 1).mean(0), [".0%"] * 3),
        "about 68%",
    )
    show(
        "LAMOST, all 40: rms of the pulls",
        triple(np.sqrt((pulls**2).mean(0)), [".2f"] * 3),
        "about 1",
    )
    many = spectra[np.arange(2000) % len(spectra)]
    show("LAMOST: spectra a second", f"{rate('rvs', many):,.0f}")


if __name__ == "__main__":
    main()

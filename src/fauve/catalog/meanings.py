"""What each column of a catalogue means: a description, and the IVOA's words for it (a UCD)."""

import re
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, NamedTuple


class Meaning(NamedTuple):
    description: str
    ucd: str = ""


INTEGER_IDS = {
    "source_id": "Gaia",
    "obsid": "LAMOST",
    "targetid": "DESI",
    "sobject_id": "GALAH",
    "sdss_id": "SDSS-V",
}
"""Identifiers that are also kept as integers, with 0 for none, and the surveys that use them."""

_VELOCITY = "spect.dopplerVeloc.opt"
_EMISSION = "spect.line.eqWidth"

_OF_ANY_FIT = {
    "id": ("Identifier, as text", "meta.id;meta.main"),
    "file": ("File that was read", "meta.id;meta.file"),
    "index": ("Place in that file, from 0", "meta.record"),
    "chi2": ("Chi-square", "stat.fit.chi2"),
    "dof": ("Degrees of freedom", "stat.fit.dof"),
    "flags": ("Bits of fauve.Flag: reasons for doubt, 0 for a clean fit", "meta.code.qual"),
    "log_likelihood": ("Natural logarithm of the likelihood", "stat.likelihood"),
    "noise": ("Estimated noise in a pixel", "stat.stdev"),
    "acceptance": ("Share of the chain's proposals that were taken", "stat.probability"),
    "autocorrelation_time": ("Autocorrelation time of the chain, in steps", "stat.value"),
    "effective_samples": ("Independent samples that the chains are worth", "meta.number"),
    "r_hat": ("Gelman and Rubin's ratio, 1 when the chains agree", "stat.fit.goodness"),
    "agreement": ("Share of the starts that found this solution", "stat.fit.goodness"),
}
_ON_THE_SKY = {
    "ra": ("Right ascension", "pos.eq.ra;meta.main"),
    "dec": ("Declination", "pos.eq.dec;meta.main"),
}
_OF_STARS = {
    **_ON_THE_SKY,
    **{
        name: (f"Integer identifier, as in {survey}; 0 for none", "meta.id")
        for name, survey in INTEGER_IDS.items()
    },
    "teff": ("Effective temperature", "phys.temperature.effective"),
    "logg": ("Surface gravity, log10 of cm/s2", "phys.gravity"),
    "mh": ("Metallicity [M/H]", "phys.abund.Z"),
    "feh": ("Iron abundance [Fe/H]", "phys.abund.Fe"),
    "alpha": ("Alpha enhancement [alpha/Fe]", "phys.abund"),
    "vmic": ("Microturbulence", "phys.veloc.microTurb"),
    "rv": ("Radial velocity", _VELOCITY),
    "vsini": ("Projected rotation, v sin i", "phys.veloc.rotat"),
    "broadening": ("Sigma of a further Gaussian broadening", "spect.line.broad"),
    "scale": ("Factor between the flux and the model", "arith.factor"),
    "teff_b": ("Effective temperature of the second star", "phys.temperature.effective"),
    "logg_b": ("Surface gravity of the second star", "phys.gravity"),
    "rv_b": ("Radial velocity of the second star", _VELOCITY),
    "light_ratio": ("Flux of the second star over that of the first", "phot.flux;arith.ratio"),
    "companion": ("Fall in chi-square that a second star's lines give", "stat.fit.chi2"),
    "ca_emission": ("Equivalent width of emission in the cores of Ca II", _EMISSION),
    "balmer_emission": ("Equivalent width of emission in the Balmer lines", _EMISSION),
    "veiling": ("Light without lines, as a share of the continuum", "phot.flux;arith.ratio"),
    "rv_is_residual": ("True if the spectrum came at rest, so rv is not the star's", "meta.code"),
    "rv_pipeline": ("Radial velocity from the survey's own pipeline", _VELOCITY),
    "mjd": ("Modified Julian date of the exposure", "time.epoch;obs.exposure"),
    "n_exposures": ("Exposures of this star that have a sound velocity", "meta.number"),
    "rv_scatter": ("Rms of those velocities about their mean", f"stat.rms;{_VELOCITY}"),
    "rv_chi2": ("Reduced chi-square of those velocities, about 1 if constant", "stat.fit.chi2"),
    "snr": ("Signal-to-noise ratio in a pixel", "stat.snr"),
    "n_rejected": ("Pixels rejected as outliers", "meta.number"),
    "per_star": ("1 if the per-star table has a row for this star", "meta.code"),
    "grid": ("Bundled grid that was fitted", "meta.id;meta.modelled"),
    "poor_fit": ("Bits of fauve.Misfit: the tests that the fit failed", "meta.code.qual"),
    "strangeness": ("Mean square of the calibration's nuisance amplitudes", "stat.fit.goodness"),
    "neighbours": ("Number of reference stars that are like this one", "meta.number"),
    "ripple": ("Rms of ripples in the flux calibration, as a share", "stat.rms"),
    "correlation": ("Correlation of the restored and observed spectra", "stat.correlation"),
}
_OF_SOURCES = {
    **_ON_THE_SKY,
    "amplitude": ("Peak above the background", "phot.flux.density.sb;stat.max"),
    "x": ("Column, with 0 at the centre of the first pixel", "pos.cartesian.x"),
    "y": ("Row, with 0 at the centre of the first pixel", "pos.cartesian.y"),
    "sigma_major": ("Sigma along the major axis", "phys.size.smajAxis"),
    "sigma_minor": ("Sigma along the minor axis", "phys.size.sminAxis"),
    "angle": ("Angle of the major axis, from x towards y", "pos.posAng"),
    "sx": ("Width along x of the Gaussian's exponent", "phys.size"),
    "sy": ("Width along y of the Gaussian's exponent", "phys.size"),
    "beta": ("Cross term of the Gaussian's exponent", "src.morph.param"),
    "background": ("Level of the background", "instr.background"),
    "flux": ("Integrated flux", "phot.flux.density"),
    "significance": ("Significance of the source, in sigmas", "stat.snr"),
    "fwhm_major": ("Full width at half maximum of the major axis", "phys.angSize;stat.fwhm"),
    "fwhm_minor": ("Full width at half maximum of the minor axis", "phys.angSize;stat.fwhm"),
    "position_angle": ("Angle of the major axis, from north through east", "pos.posAng"),
    "group": ("Number of the group that was fitted together", "meta.id.assoc"),
    "group_size": ("Sources in that group", "meta.number"),
}
_GAUSSIANS = [("amplitude", "x", "y", width) for width in ("sigma_major", "sx")]

# A pattern for a column that is about another, its description, and its UCD around the other's.
_ABOUT_ANOTHER = {
    "(.+)_noise_error": ("One-sigma error of {} from noise alone", "stat.error;{}"),
    "(.+)_error": ("One-sigma error of {}", "stat.error;{}"),
    "(.+)_lower": ("Lower end of the one-sigma interval of {}", "{};stat.min"),
    "(.+)_upper": ("Upper end of the one-sigma interval of {}", "{};stat.max"),
    "(.+)_limit": ("Upper limit of {}, where that is its status", "{};stat.max"),
    "(.+)_status": ("Whether {} was measured, and if not, why", "meta.code.status;{}"),
    "true_(.+)": ("True value of {}", "{};meta.modelled"),
    "input_(.+)": ("The input's own {}", "{}"),
}


def meanings(columns: Iterable[str], meta: Mapping[str, Any]) -> dict[str, Meaning]:
    """Describe the columns of a catalogue with this provenance. Unknown ones are left out.

    The parameters of a user's function mean nothing to fauve, even if one is called `alpha`.
    """
    names, fitted = list(columns), meta.get("parameters", ())
    own = _OF_STARS if "grid" in meta else _OF_SOURCES if tuple(fitted)[:4] in _GAUSSIANS else {}
    known = {name: Meaning("From the input") for name in names[: _first_result(names, fitted)]}
    known |= {name: Meaning(*meaning) for name, meaning in _OF_ANY_FIT.items()}
    known |= {name: _parameter(name, own is _OF_STARS) for name in fitted}
    known |= {name: Meaning(*meaning) for name, meaning in own.items()}
    for pair in combinations(fitted, 2):
        known["cov_{}_{}".format(*pair)] = Meaning(
            "Covariance of {} and {}".format(*pair), "stat.covariance"
        )
    found = {name: _described(name, known) for name in names}
    return {name: meaning for name, meaning in found.items() if meaning}


def _first_result(names: list[str], fitted: Iterable[str]) -> int:
    return next((names.index(name) for name in fitted if name in names), 0)


def _parameter(name: str, of_star: bool) -> Meaning:
    if of_star and (found := re.fullmatch("([a-z]{1,2})_fe", name)):
        return Meaning(f"Abundance ratio [{found[1].title()}/Fe]", "phys.abund")
    if of_star and (found := re.fullmatch(r"rv_(\d+)", name)):
        return Meaning(f"Radial velocity in arm or exposure {found[1]}", _VELOCITY)
    return Meaning(f"Fitted parameter {name}", "stat.fit.param")


def _described(name: str, known: Mapping[str, Meaning]) -> Meaning | None:
    if name in known and known[name].ucd:
        return known[name]
    for pattern, (description, ucd) in _ABOUT_ANOTHER.items():
        if (found := re.fullmatch(pattern, name)) and (other := known.get(found[1])) and other.ucd:
            # Some words may only come first, and only one column may be the main one.
            inner = other.ucd.removesuffix(";meta.main")
            if not ucd.startswith("{}") and inner.startswith(("arith", "meta", "stat")):
                inner = ""
            return Meaning(description.format(found[1]), ucd.format(inner).strip(";"))
    return known.get(name)

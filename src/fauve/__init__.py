"""Physical parameters, with error bars that can be believed, from spectra, images and functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fauve.version import __version__ as __version__

if TYPE_CHECKING:
    from fauve.assess.calibration import calibrate as calibrate
    from fauve.assess.forecast import forecast as forecast
    from fauve.assess.grid_check import check_grid as check_grid
    from fauve.assess.simulate import Simulation as Simulation
    from fauve.assess.simulate import simulate as simulate
    from fauve.assess.validate import validate as validate
    from fauve.errors import FauveError as FauveError
    from fauve.fitting.fitter import Fitter as Fitter
    from fauve.fitting.fitter import fit as fit
    from fauve.fitting.function import cramer_rao as cramer_rao
    from fauve.fitting.function import fit_likelihood as fit_likelihood
    from fauve.fitting.function import fit_model as fit_model
    from fauve.fitting.gaussians import fit_gaussians as fit_gaussians
    from fauve.formats import build_grid as build_grid
    from fauve.formats import read_grid as read_grid
    from fauve.formats import read_spectra as read_spectra
    from fauve.formats import read_table as read_table
    from fauve.formats import write_grid as write_grid
    from fauve.formats import write_spectra as write_spectra
    from fauve.grid import Grid as Grid
    from fauve.imaging.sources import fit_sources as fit_sources
    from fauve.likelihood.simulation import bootstrap as bootstrap
    from fauve.likelihood.simulation import monte_carlo as monte_carlo
    from fauve.projection.kernel import Kernel as Kernel
    from fauve.projection.matisse import Matisse as Matisse
    from fauve.report import plot as plot
    from fauve.report import write_report as write_report
    from fauve.result import Flag as Flag
    from fauve.result import Result as Result
    from fauve.result import read_catalog as read_catalog
    from fauve.spectra import Spectra as Spectra
    from fauve.spectra import join_arms as join_arms
    from fauve.survey.run import fit_survey as fit_survey
    from fauve.survey.shards import merge_shards as merge_shards

# Each name is imported on first use, so that the command starts without loading numba or astropy.
_HOMES = {
    "FauveError": "errors",
    "Fitter": "fitting.fitter",
    "Flag": "result",
    "Grid": "grid",
    "Kernel": "projection.kernel",
    "Matisse": "projection.matisse",
    "Result": "result",
    "Simulation": "assess.simulate",
    "Spectra": "spectra",
    "bootstrap": "likelihood.simulation",
    "build_grid": "formats",
    "check_grid": "assess.grid_check",
    "calibrate": "assess.calibration",
    "cramer_rao": "fitting.function",
    "fit": "fitting.fitter",
    "fit_gaussians": "fitting.gaussians",
    "fit_likelihood": "fitting.function",
    "fit_model": "fitting.function",
    "fit_sources": "imaging.sources",
    "fit_survey": "survey.run",
    "forecast": "assess.forecast",
    "merge_shards": "survey.shards",
    "join_arms": "spectra",
    "monte_carlo": "likelihood.simulation",
    "plot": "report",
    "read_catalog": "result",
    "read_grid": "formats",
    "read_spectra": "formats",
    "read_table": "formats",
    "simulate": "assess.simulate",
    "validate": "assess.validate",
    "write_grid": "formats",
    "write_report": "report",
    "write_spectra": "formats",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fauve' has no attribute {name!r}")
    return getattr(import_module(f"fauve.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

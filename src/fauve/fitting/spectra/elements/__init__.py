"""The abundances of single elements: their fit, and the verdict on each."""

from fauve.fitting.spectra.elements.fit import ElementFit, choose_elements
from fauve.fitting.spectra.elements.statuses import STATUSES

__all__ = ["STATUSES", "ElementFit", "choose_elements"]

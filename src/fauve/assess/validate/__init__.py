"""Fit stars whose parameters are known, to see whether fits and errors can be believed."""

from fauve.assess.validate.statistics import Validation
from fauve.assess.validate.trial import validate

__all__ = ["Validation", "validate"]

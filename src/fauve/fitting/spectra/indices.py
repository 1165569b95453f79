"""The columns and the flag that follow from the indices."""

import numpy as np

from fauve.fitting.spectra.estimate import Estimate
from fauve.kernels.jit import Array
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.terms.indices import EMISSION_NAMES, INDEX_NAMES

# Emission is flagged from this many sigmas, and this many times the scatter of quiet stars.
_FLAGGED_SIGMAS, _FLAGGED_SIZE = 3.5, 4.0


def index_columns(
    problem: Problem, estimate: Estimate, widening: Array
) -> tuple[dict[str, Array], Array]:
    """Return each index and its error, or NaN if it is unseen, and which rows show emission."""
    table, n, columns = problem.table, problem.n_rows, {}
    values, errors = problem.free_indices(
        slice(None), estimate.parameters, estimate.covariance.indices
    )
    errors *= widening[:, None] ** 0.5
    names = [table.parameters[j].name for j in table.indices]
    for name in INDEX_NAMES:
        for column, array in ((name, values), (f"{name}_error", errors)):
            columns[column] = np.full(n, array[:, names.index(name)] if name in names else np.nan)
    least = np.maximum(_FLAGGED_SIGMAS * errors, _FLAGGED_SIZE * table.index_sizes)
    return columns, np.count_nonzero((values > least) & np.isin(names, EMISSION_NAMES), axis=1) > 0

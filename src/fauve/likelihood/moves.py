"""The engine's damped move within bounds: solve for the free parameters, and pin those that leave.

`added` is what priors and damping add to the diagonal of the normal equations.
"""

from fauve.kernels.jit import Array, step
from fauve.likelihood.cholesky import factorise, solve
from fauve.likelihood.givens import add_equation, substitute


@step
def solve_free(
    system: Array,
    gradient: Array,
    added: Array,
    best: Array,
    trial: Array,
    free: Array,
    matrix: Array,
    move: Array,
) -> None:
    """Solve for the free parameters' `move`, given how far `trial` has moved the pinned ones."""
    for a, j in enumerate(free):
        move[a] = gradient[j]
        if len(free) < len(best):
            for k in range(len(best)):
                move[a] -= system[j, k] * (trial[k] - best[k])
        for b in range(a):
            matrix[a, b] = system[j, free[b]]
        matrix[a, a] = system[j, j] + added[j]
    factorise(matrix, len(free))
    solve(matrix, move, len(free))


@step
def solve_free_by_qr(
    root: Array,
    pulls: tuple[Array, Array, Array],
    best: Array,
    trial: Array,
    free: Array,
    triangle: Array,
    move: Array,
) -> None:
    """Do as `solve_free` does, without ever squaring the Jacobian."""
    gradient, from_data, added = pulls
    size, m = len(free), len(best)
    for a, j in enumerate(free):
        for b in range(size):
            triangle[a, b] = added[j] ** 0.5 if a == b else 0.0
        triangle[a, size] = (gradient[j] - from_data[j]) / triangle[a, a] if added[j] else 0.0
    for row in root[:m]:
        for a, j in enumerate(free):
            move[a] = row[j]
        move[size] = row[m]
        for k in range(m):
            move[size] -= row[k] * (trial[k] - best[k])
        add_equation(triangle, move, size)
    substitute(triangle, move, size)


@step
def pin_first_to_leave(
    best: Array, trial: Array, lower: Array, upper: Array, free: Array, move: Array
) -> bool:
    """Take the move if it stays within bounds. If not, pin the parameter that leaves first."""
    first, share = -1, 1.0
    for a, j in enumerate(free):
        room = (upper[j] if move[a] > 0 else lower[j]) - best[j]
        if abs(room) < share * abs(move[a]):
            first, share = a, room / move[a]
    if first < 0:
        for a, j in enumerate(free):
            trial[j] = min(max(best[j] + move[a], lower[j]), upper[j])
        return False
    j = free[first]
    trial[j] = upper[j] if move[first] > 0 else lower[j]
    free[first] = free[-1]
    return True

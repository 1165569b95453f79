"""An exponential for the inner loops of kernels, where the library's would not vectorise."""

import math

import numpy as np

from fauve.kernels.jit import Real, ordered_step

# The exponent is cut off here, where a Gaussian is 1e-9 of its peak, in units of log 2. Squares of
# much smaller numbers are subnormal, and those take a hundred times as long.
_LOWEST_POWER = np.float32(-30)
_LOG2_E = np.float32(1 / math.log(2))

# 2^t for |t| <= 1/2, good to 1e-7.
_C0, _C1, _C2, _C3, _C4, _C5 = map(
    np.float32,
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef,
)


@ordered_step
def bell(exponent: Real) -> Real:
    """Return exp(exponent) for an exponent of 0 or less, in operations that vectorise."""
    power = exponent * _LOG2_E
    power = power if power > _LOWEST_POWER else _LOWEST_POWER
    whole = np.rint(power)
    t = power - whole
    fraction = _C0 + t * (_C1 + t * (_C2 + t * (_C3 + t * (_C4 + t * _C5))))
    return fraction * np.int32((np.int32(whole) + 127) << 23).view(np.float32)

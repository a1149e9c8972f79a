"""A robust running standard deviation."""

from streamrobust.compiler.jit import Floats, kernel

from ..core.order import median_and_mad
from .windowed import Windowed

_median_and_mad = kernel(median_and_mad)


class Scale(Windowed):
    """The median absolute deviation of the latest values, scaled to equal a normal standard deviation.

    It is 0 when more than half of the values are equal.

    Parameters
    ----------
    window
        How many of the latest values count; by default 10,000. `get` takes time in proportion.

    Examples
    --------
    >>> scale = Scale()
    >>> scale.update_many([20.0, 21.0, -9999.0, 19.0, 20.0])
    >>> round(scale.get(), 2)
    1.48
    """

    def _combine(self, means: Floats, work: Floats) -> float:
        work[:] = means
        return _median_and_mad(work)[1]

"""Narrow arrays, which keep a model small. Kernels widen what they read, with `np.float64` or `int`."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

SingleCube = Annotated[NDArray[np.float32], types.float32[:, :, ::1]]
Shorts = Annotated[NDArray[np.int16], types.int16[::1]]
Bytes = Annotated[NDArray[np.uint8], types.uint8[::1]]
ByteMatrix = Annotated[NDArray[np.uint8], types.uint8[:, ::1]]
ByteCube = Annotated[NDArray[np.uint8], types.uint8[:, :, ::1]]

"""Hypercomplex algebras, and the Kronecker sum that makes a kernel of one."""

import numpy as np

from hxzoo.backend import hooks
from hxzoo.typing import Tensor


def _double(algebra: np.ndarray) -> np.ndarray:
    """Cayley-Dickson: (a, b)(c, d) = (ac − d̄b, da + bc̄)."""
    n = len(algebra)
    conjugate = np.where(np.arange(n) == 0, 1.0, -1.0)
    swapped = algebra.transpose(2, 1, 0)
    doubled = np.zeros((2 * n,) * 3)
    doubled[:n, :n, :n] = algebra
    doubled[n:, :n, n:] = -swapped * conjugate
    doubled[:n, n:, n:] = swapped
    doubled[n:, n:, :n] = algebra * conjugate
    return doubled


def _over(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Numbers of `outer` whose coefficients are numbers of `inner`."""
    return np.kron(outer, inner)


_COMPLEX = _double(np.ones((1, 1, 1)))
_QUATERNION = _double(_COMPLEX)
_SPLIT = np.array([np.eye(2), [[0, 1], [1, 0]]])  # j² = 1
_DUAL = np.array([np.eye(2), [[0, 0], [1, 0]]])  # ε² = 0

ALGEBRAS = {
    "complex": _COMPLEX,
    "quaternion": _QUATERNION,
    "tessarine": _over(_SPLIT, _COMPLEX),
    "dual_quaternion": _over(_DUAL, _QUATERNION),
    "octonion": _double(_QUATERNION),
}
"""Each is (n, n, n): `algebra[i]` is Aᵢ, which multiplies by the i-th unit from the left."""


def kronecker_sum(algebra: Tensor, components: Tensor, groups: int = 1) -> Tensor:
    """W = Σᵢ Aᵢ ⊗ Fᵢ for each group, transposed into Keras's layout.

    Args:
        algebra: (n, n, n), the matrices Aᵢ.
        components: (*window, I, groups · n · O), each group's Fᵢᵀ side by side.

    Returns:
        (*window, n · I, groups · n · O).
    """
    n = algebra.shape[0]
    *window, rows, columns = components.shape
    parts = hooks.reshape(components, (-1, rows * groups, n, columns // (groups * n)))
    kernel = hooks.einsum("kab,piko->pbiao", algebra, parts)
    return hooks.reshape(kernel, (*window, n * rows, columns))

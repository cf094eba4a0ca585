"""Random numbers with no state: the value at row-major index i of a draw depends on the key and offset + i alone.

A key is a uint64 array. An array of keys gives one draw for each, along the leading axes of the result.
"""

from ._core import _Random

__all__ = [
    "beta",
    "bits",
    "categorical",
    "dirichlet",
    "gamma",
    "integers",
    "key",
    "normal",
    "poisson",
    "split",
    "uniform",
]

key = _Random.key
split = _Random.split
bits = _Random.bits
uniform = _Random.uniform
normal = _Random.normal
integers = _Random.integers
categorical = _Random.categorical
gamma = _Random.gamma
beta = _Random.beta
dirichlet = _Random.dirichlet
poisson = _Random.poisson

"""The errors of the transforms, beside SciPy's."""

import numpy as np
import pytest
import scipy.fft

import isobit as ib

# SciPy takes a prime factor as a stage of its own if the length is large beside it, which is hard to match.
USUAL = [6, 97, 1000, 4096, 1009]
HARD = [127, 2 * 251, 199 * 32, 257 * 32, 257 * 255, 263 * 498, 521 * 1024, 3**10, 2**20]


@pytest.mark.parametrize("n", [*USUAL, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in HARD)])
def test_errors_are_within_half_as_much_again(n):
    real, imag = np.random.default_rng(n).standard_normal((2, max(2000 // n, 1), n))
    ratios = {}
    for dtype, wider in [(np.complex64, np.complex128), (np.complex128, np.clongdouble)]:
        if np.finfo(wider).nmant <= np.finfo(dtype).nmant:
            continue
        z = (real + 1j * imag).astype(dtype)
        for name, take in [("fft", np.asarray), ("rfft", np.real), ("irfft", np.asarray)]:
            theirs, exact = (getattr(scipy.fft, name)(take(each), n) for each in (z, z.astype(wider)))
            with ib.options(jit="never" if n < 10_000 else "always"):
                ours = np.asarray(getattr(ib.fft, name)(ib.asarray(take(z)), n))
            ratios[name, dtype] = float(np.linalg.norm(ours - exact) / np.linalg.norm(theirs - exact))
    assert max(ratios.values()) <= 1.5, ratios

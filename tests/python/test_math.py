import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
from support import HALVES, assert_all_same_bits, assert_same_bits, edge_values

import isobit as ib

# Each function's model in float64, and its bound in ULP.
MODELS = {"exp": (np.exp, 1), "log": (np.log, 1), "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4), "tanh": (np.tanh, 2)}
# Of the results on `sample()`.
GOLDEN = {
    "exp": "2d4b844bb2662c05",
    "log": "22e8ba4027ef7d24",
    "sigmoid": "103f82f3fd5387a6",
    "tanh": "c6bb64ed88a5d60b",
}


def sample():
    """Every 16,411th float32, and the edge values."""
    spread = np.arange(0, 2**32, 16_411, dtype=np.uint32).view(np.float32)
    return np.concatenate([spread, edge_values(np.dtype("float32"))])


@np.errstate(all="ignore")
def worst_error(name, inputs, results):
    exact = MODELS[name][0](inputs.astype(np.float64))
    rounded = exact.astype(np.float32)
    special = ~np.isfinite(rounded)
    assert_same_bits(results[special], reference.canonical(rounded[special]), name)
    unit = np.ldexp(1.0, np.maximum(np.frexp(np.maximum(abs(exact), 1e-300))[1] - 1, -126) - 23)
    return np.max(abs(results - exact) / unit, where=~special, initial=0)


@pytest.mark.parametrize("name", MODELS)
def test_error_is_within_the_bound(name):
    rng = np.random.default_rng(0)
    inputs = np.concatenate([sample(), *(rng.uniform(-limit, limit, 500_000).astype(np.float32) for limit in (2, 110))])
    assert worst_error(name, inputs, np.asarray(getattr(ib, name)(ib.asarray(inputs)))) <= MODELS[name][1]


def test_golden_digests(device):
    x = ib.asarray(sample(), device=device)
    results = {name: getattr(ib, name)(x) for name in MODELS}
    ib.eval(*results.values())
    assert {name: ib.digest(result)[:16] for name, result in results.items()} == GOLDEN


def test_special_values(device):
    inf, nan = np.inf, np.nan
    x = ib.asarray([0.0, -0.0, inf, -inf, -nan], device=device)
    expected = {
        "exp": [1, 1, inf, 0, nan],
        "log": [-inf, -inf, inf, nan, nan],
        "sigmoid": [0.5, 0.5, 1, 0, nan],
        "tanh": [0, -0.0, 1, -1, nan],
    }
    assert_all_same_bits({name: (getattr(ib, name)(x), np.float32(values)) for name, values in expected.items()})
    assert_same_bits(ib.log(ib.ones((), device=device)), np.float32(0))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_16_bit_function_is_the_float32_one_rounded(device, dtype):
    data = np.arange(65536, dtype=np.uint16).view(dtype)
    x, wide = ib.asarray(data, device=device), ib.asarray(reference.astype(data, np.float32), device="interp")
    assert_all_same_bits(
        {name: (getattr(ib, name)(x), reference.astype(getattr(ib, name)(wide), dtype)) for name in MODELS}
    )


@pytest.mark.slow
def test_coefficients_come_from_the_fitting_script():
    root = Path(__file__).parents[2]
    fitted = subprocess.check_output([sys.executable, root / "tools/fit_coefficients.py"], text=True)
    assert fitted == (root / "src/math/coefficients.h").read_text()

"""NumPy's methods on arrays, and NumPy's own functions on arrays that have those methods."""

import threading

import numpy as np
import pytest
from support.arrays import assert_same_bits, mixed_magnitudes

import isobit as ib

# Small integers add up exactly in any order, so NumPy's results are ours.
WHOLE = np.random.default_rng(0).integers(-3, 4, (2, 3, 4)).astype(float)
CALLS = """
    x.sum(); x.sum(1); x.sum((0, 2), float, None, True); x.prod(-1); x.mean(2); x.max(0, None, True); x.min(axis=1)
    x.argmax(); x.argmin(1); x.all(0); x.any(); x.var(2); x.std(0, None, None, 1); x.cumsum(); x.cumsum(1, int)
    x.cumprod(2); x.reshape(6, 4); x.reshape((4, -1)); x.reshape(-1); x.reshape([3, 8], order="F")
    x[0, 0, 0].reshape(()); x.ravel(); x.T.flatten(); x.ravel("F"); x.transpose(); x.transpose(2, 0, 1)
    x.transpose((1, 0, 2)); x.swapaxes(0, -1); x.swapaxes(2, -1); x[:1, :, :1].squeeze(); x[:1].squeeze(0)
    x.diagonal(); x.diagonal(1, 2, 1); x.trace(); x.trace(-1, 1, 2); x.copy(); x.astype(int); x.astype("f4")
    x.astype(np.int8, copy=False); x.real; x.imag; (x + 2j).imag; (x + 2j).conj(); x.conjugate(); x.clip(-1, 2)
    x.clip(max=1); (x / 7).round(); (x / 7).round(2); (x * 35).round(-1); ((x + 1j) / 8).round(1)
    (x.astype(int) * 35).round(-1); (x / 7).astype("f4").round(3); x[0, 0].dot(x[0, 1]); x[0].dot(x[1].T)
    x.dot(x.transpose(0, 2, 1)); x.dot(2); x.dot(x[0, 0]); x.argsort(kind="stable"); x.argsort(None, stable=True)
    x.take([5, 0]); x.take([1], 2); x.repeat(2); x.repeat(2, 1); abs(x[0, 0]).cumsum().searchsorted(3, "right")
    x.nonzero(); x.nbytes; x.itemsize; x.T.tobytes(); round(x[0, 0, 0] / 7, 2); round(x[0, 0, 0] / 7); divmod(x, 2)
"""
NUMPYS_CALLS = """
    sum(x); sum(x, 1, where=data > 0, initial=2.0); mean(x, dtype=float); std(x, ddof=1); var(a=x); prod(x, 0)
    amax(x); min(x, 1); all(x); any(x); argmax(x); cumsum(x); cumprod(x, 1); reshape(x, -1); transpose(x)
    moveaxis(x, 0, 1); squeeze(x); clip(x, 0, 1); around(x, 1); real(x); imag(x); take(x, [1]); repeat(x, 2)
    argsort(x); sort(x); nonzero(x); diagonal(x); swapaxes(x, 0, 1); sum(x, 0, out=np.empty(300, "f4")); nansum(x)
    median(x); dot(x, x.T); concatenate([x, data]); shape(x); exp(x)
"""


def listed(calls):
    return [each.strip() for line in calls.strip().splitlines() for each in line.split(";")]


@pytest.fixture(autouse=True)
def interpret(compile_even_small_cases):
    with ib.options(jit="never"):
        yield


@pytest.mark.parametrize("call", listed(CALLS))
def test_a_method_gives_what_numpys_does(call):
    assert_same_bits(eval(call, {"x": ib.asarray(WHOLE), "np": np}), eval(call, {"x": WHOLE, "np": np}))


def test_a_method_has_the_bits_of_its_function():
    x = ib.asarray(mixed_magnitudes(np.random.default_rng(0), (5, 300)))
    assert_same_bits(
        [x.sum(1), x.mean(), x.std(1, ddof=1), x.cumsum(1), x.dot(x.T)],
        [ib.sum(x, 1), ib.mean(x), ib.std(x, 1, correction=1), ib.cumulative_sum(x, 1), x @ x.T],
    )


def test_rounding_to_decimals_neither_overflows_nor_loses_integers():
    x = ib.asarray([1e308, -ib.inf, 0.125, -0.0], float)
    assert_same_bits(
        [x.round(2), x.round(400), x.round(-400)], np.array([[*x.tolist()[:2], 0.12, -0.0], x, [0, -ib.inf, 0, -0.0]])
    )
    numbers = [2**62 + 51, -(2**62) - 46, 250, -350, 49]
    assert ib.asarray(numbers).round(-2).tolist() == [round(each, -2) for each in numbers]


@pytest.mark.parametrize("call", listed(NUMPYS_CALLS))
def test_numpys_function_stays_numpys(call):
    data = mixed_magnitudes(np.random.default_rng(0), (2, 300))
    with np.errstate(all="ignore"):
        actual, expected = (eval(f"np.{call}", {"x": x, "np": np, "data": data}) for x in (ib.asarray(data), data))
    assert type(actual) is type(expected)
    assert_same_bits(actual, expected)


def test_numpy_asks_for_a_shape_without_computing():
    x = ib.zeros((2**20, 2**20)) + 1
    assert (np.shape(x), np.ndim(x), np.size(x)) == (x.shape, 2, 2**40)


def test_sort_and_fill_change_the_array_that_they_name():
    x = ib.asarray([[3, 1, 2], [0, 5, 4]])
    same, before, row = x, x.copy(), x[0]
    assert x.sort() is None
    assert (same.tolist(), before[0].tolist(), row.tolist()) == ([[1, 2, 3], [0, 4, 5]], [3, 1, 2], [3, 1, 2])
    x.fill(7)
    assert_same_bits(same, np.full((2, 3), 7))
    with pytest.raises(ib.AxisError):
        x.sort(2)
    assert_same_bits(same, np.full((2, 3), 7))


@pytest.mark.parametrize(
    "body",
    [
        "x[0].sort()",
        "x.T.fill(1)",
        "x.ravel().sort()",
        "x.ravel()[0] = 1",
        "x.real[0] = 1",
        "for row in x: row.sort()",
        "for row in x: row.fill(1); row.sort()",
        "for row in x:\n        for j in range(2): row.fill(j)",
        "part = x[1:]; part.fill(1)",
        "flat = x.reshape(-1); flat[0] = 1",
        "flat = x.transpose(); flat += 1",
        "(lambda part: part.fill(1))(x[0])",
        "increment(x.ravel())",
        "increment(x[:1].squeeze())",
        "ib.compile(lambda y: y.fill(1))(x[0])",
    ],
)
def test_an_update_that_nobody_could_see_is_refused(body):
    names = {"ib": ib, "increment": increment}
    exec(f"def update(x):\n    {body}", names)
    x = ib.asarray([[2.0, 0.0], [4.0, 3.0]])
    with pytest.raises(TypeError, match=r"share no elements|temporary"):
        names["update"](x)
    assert x.tolist() == [[2, 0], [4, 3]]


@ib.kernel
def increment(x):
    for i in range(len(x)):
        x[i] += 1


def test_an_update_that_is_seen_is_allowed():
    x = ib.asarray([[2.0, 0.0], [4.0, 3.0]])
    for i, row in enumerate(x):
        row.sort()
        x[i] = row
    flat = x.ravel()
    flat[0] = 9
    increment(x.flatten())
    increment(x[0].copy())
    assert (x.tolist(), flat.tolist()) == ([[0, 2], [3, 4]], [9, 2, 3, 4])


def test_no_store_is_lost_to_a_sort_on_another_thread():
    x = ib.zeros(4, int)

    def add():
        nonlocal x
        for _ in range(50):
            x += 1

    thread = threading.Thread(target=add)
    thread.start()
    while thread.is_alive():
        x.sort()
    assert x.tolist() == [50] * 4


def test_compile_sees_methods():
    scale = ib.asarray([1.0, 2.0])
    total = scale.sum

    @ib.compile
    def step(x, scratch):
        x.sort()
        scratch.fill(scale.max())
        return x.cumsum() * total()

    for expected in ([3, 12], [5, 20], [7, 28]):
        x, scratch = ib.asarray([3.0, 1.0]), ib.zeros(2)
        result = step(x, scratch)
        assert (result.tolist(), x.tolist(), scratch.tolist()) == (expected, [1, 3], [scale.max().item()] * 2)
        scale += 1

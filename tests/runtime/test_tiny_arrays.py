"""Under the default options, the CPU computes tiny arrays with no kernel. Only the time may tell."""

import itertools
import operator
import threading
import time

import numpy as np
import pytest
from support.arrays import COMPLEX, DTYPES, assert_same_bits, edge_values, ib_dtype, random_values
from support.functions import FUNCTIONS, arity
from support.processes import run_python

import isobit as ib


@pytest.fixture(autouse=True)
def default_options(compile_even_small_cases):
    with ib.options(jit="auto"):
        yield


def stored(values):
    x = ib.asarray(values)
    ib.eval(x)
    return x


def by_kernels(function, *arrays, **keywords):
    with ib.options(jit="never"):
        return np.asarray(function(*arrays, **keywords))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_function_has_the_bits_of_its_kernel(dtype):
    rng = np.random.default_rng(0)
    casts = {f"to {to}": lambda x, to=to: ib.astype(x, ib_dtype(to)) for to in DTYPES}
    for name, function in (FUNCTIONS | casts).items():
        operands = [ib.asarray(random_values(rng, 48, dtype, 0.4)) for _ in range(arity(name))]
        try:
            expected = by_kernels(function, *operands)
        except TypeError:
            continue
        for part in (slice(0, 8), slice(8, 11), slice(47, 11, -5), 11, 12, 13):
            assert_same_bits(function(*(x[part] for x in operands)), expected[part], name)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions_and_products_have_the_bits_of_their_kernels(dtype):
    rng = np.random.default_rng(1)
    reductions = [ib.sum, ib.prod, ib.mean, ib.any, ib.vector_norm]
    reductions += [] if dtype in COMPLEX else [ib.max, ib.argmin, ib.var]
    for shape, axis in [((1,), 0), ((3,), 0), ((63,), 0), ((5, 3), 0), ((3, 7), 1), ((3, 2, 5), (0, 2))]:
        x = ib.asarray(random_values(rng, shape, dtype, 0.02))
        for reduction, view in itertools.product(reductions, (x, x.T)):
            assert_same_bits(reduction(view, axis=axis), by_kernels(reduction, view, axis=axis), reduction.__name__)
    for left, right in [((3, 3), (3,)), ((2, 5), (5, 4)), ((40,), (40,))]:
        a, b = (ib.asarray(random_values(rng, shape, dtype, 0.02)) for shape in (left, right))
        assert_same_bits(a @ b, by_kernels(ib.matmul, a, b))


def test_a_product_that_underflows_is_plus_zero():
    x = ib.asarray(np.array([1e-200]))
    assert_same_bits(x @ -x, np.float64(0))


def test_loops_need_no_kernel(tmp_path):
    """A compiler that was asked for would be missing, and so bring a warning."""
    code = """
        def simulate(xp):
            x, v, turn = xp.asarray(np.array([1.0, 0.5, 0.25])), xp.asarray(np.zeros(3)), xp.asarray([1, 2, 0])
            path, sums = xp.zeros((3000, 3), dtype=xp.float64), xp.ones(3000, dtype=xp.float64)
            for i in range(3000):
                v = v - 0.01 * x[turn] / xp.sqrt(xp.max(x * x) + 1)
                x = x + 0.01 * xp.stack([v[2], v[0], v[1]])
                path[i] = x
                sums[i] = sums[i - 1] + path[i, 0]
            return np.asarray(path).tobytes(), np.asarray(sums).tobytes()
        assert simulate(ib) == simulate(np)
    """
    assert run_python(code, ISOBIT_CC=tmp_path / "missing").stderr == ""


def test_tiny_arrays_stay_lazy_and_show_their_kernels():
    x = stored([1.0, 2.0, 3.0])
    before = ib.stats().launches
    held = x * 2
    y = ib.exp(held)
    assert [kernel.name for kernel in ib.explain(y).kernels] == ["multiply_exp"] and ib.stats().launches == before
    ib.eval(y)
    assert ib.stats().launches == before + 1 and not ib.explain(y).kernels and len(ib.explain(held).kernels) == 1
    with ib.profile() as profile:
        ib.eval(x + 1)
    assert [(row.name, row.count) for row in profile.kernels] == [("add", 1)]


@pytest.mark.parametrize("shape", [(5,), (500,), (4, 3), (500, 3)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64", "complex64"])
@pytest.mark.filterwarnings("ignore:overflow")
def test_stores_are_made_at_the_call(shape, dtype):
    expected = random_values(np.random.default_rng(2), shape, np.dtype(dtype), 0)
    x = stored(expected)
    for i in range(-3, 4):
        x[i], expected[i] = x[i - 1] + x[i], expected[i - 1] + expected[i]
        assert not ib.explain(x).ops
    x[0], expected[0] = True, True
    x[:2], expected[:2] = x[3], expected[3]
    assert_same_bits(x, expected)


def test_stores_keep_the_bits_of_elements():
    for dtype in DTYPES:
        values = edge_values(dtype)[-20:]
        x = stored(values)
        for i in range(len(values) // 2):
            x[i], x[-1 - i] = x[-1 - i], x[i]
        assert_same_bits(x, values[::-1])


def test_a_loop_of_stores_evaluates_a_pending_array():
    x = ib.zeros(10**5) + 1
    for i in range(1, 20):
        x[i] += x[i - 1]
    assert not ib.explain(x).ops and x[:21].tolist() == [*range(1, 21), 1]


@pytest.mark.parametrize("size", [4, 1000])
@pytest.mark.parametrize(
    "keep",
    [ib.asarray, np.asarray, lambda x: x[:2], lambda x: x[1], lambda x: x + 0, lambda x: x.view(ib.uint64)],
)
def test_a_store_changes_nothing_else(size, keep):
    x = stored(np.arange(size))
    kept = keep(x.__copy__())
    x[1] = 7
    assert x[:3].tolist() == [0, 7, 2]
    assert_same_bits(kept, keep(stored(np.arange(size))))


def test_shared_memory_is_followed_and_never_stored_to():
    data = np.arange(4.0)
    x = ib.from_dlpack(data)
    view, twice = x[1], x[1] * 2
    x[2] = 9
    data[1] = 5
    assert (view.item(), twice.item(), data[2], x.tolist()) == (5, 2, 2, [0, 1, 9, 3])


def test_a_store_that_raises_changes_nothing():
    x = stored(np.arange(4, dtype=np.int8))
    for index, value, error in [(4, 1, IndexError), (0, 300, OverflowError), (0, x[:2], ValueError)]:
        with pytest.raises(error, match="store"):
            x[index] = value
    with pytest.raises(TypeError, match="in-place"):
        x[0] += 0.5
    with pytest.raises(ValueError, match="in-place"):
        x[0] += x
    with pytest.raises(TypeError, match="imaginary"):
        x[0] = ib.asarray(1j)
    with pytest.raises(TypeError, match="temporary"):
        ib.reshape(x, (2, 2))[0][1] = 5
    assert x.tolist() == [0, 1, 2, 3]


def test_elements_carry_the_errors_of_their_indices():
    wrong = stored([1.0, 2.0])[ib.asarray([0, 2])]
    ib.eval(wrong)
    x = stored([0.0, 0.0, 0.0])
    x[0] = wrong[0] + 1
    for each in (wrong[0], wrong[0] * 2, x, x[2]):
        with pytest.raises(IndexError):
            each.tolist()


def test_a_compiled_function_sees_a_store_to_what_it_captures():
    weights = stored([1.0, 2.0])
    scaled = ib.compile(lambda x: x * weights[1])
    for weight in (3.0, 4.0, 5.0):
        weights[1] = weight
        assert scaled(weights[0]).item() == weight


def test_threads_lose_no_update():
    x = stored(np.zeros(3, np.int64))

    def one():
        # Other threads get their turns between the read and the store.
        time.sleep(0)
        return 1

    def count():
        for i in range(600):
            x[i % 3] += one()
            if i % 50 == 0:
                ib.eval(x * 2)

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert x.tolist() == [800] * 3


def test_operators_leave_other_operands_to_their_methods():
    class Other:
        def __radd__(self, x):
            return "reflected"

    x = stored([1.0, 2.0])
    assert x + Other() == x[0] + Other() == "reflected"
    assert (np.float32(2) * x[1]).item() == (x[1] + 2**70 - 2**70 + True + 3).item() == (6 - x[1]).item() == 4
    assert (x[0] / stored([2])[0]).item() == 0.5 and (stored([1])[0] / stored([2])[0]).item() == 0.5
    for wrong in (lambda: x - (1, 2), lambda: [1] - x, lambda: x * None, lambda: (x > 0)[0] - stored([True])[0]):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(TypeError, match="subtract"):
        stored([True])[0] - stored([True])[0]
    with pytest.raises((TypeError, AttributeError)):
        del x[0]


def test_an_update_of_an_element_that_nobody_sees_raises():
    def lose(x):
        element = x[0]
        element += 1

    with pytest.raises(TypeError, match="not used again"):
        lose(stored([1.0, 2.0]))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64"])
def test_elements_compare_and_convert_as_in_numpy(dtype):
    values = edge_values(np.dtype(dtype))
    x = stored(values)
    for i, j in itertools.product(range(0, len(values), 2), range(len(values))):
        for relation in (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge):
            with np.errstate(invalid="ignore"):
                assert bool(relation(x[i], x[j])) == relation(values[i], values[j])
    assert [repr(x[i].item()) for i in range(len(values))] == [repr(each) for each in values.tolist()]


def test_reading_an_element_raises_the_error_of_a_store():
    x, other = stored([1.0, 2.0]), stored([3.0])
    x[ib.asarray([2])] = 0
    with pytest.raises(IndexError):
        other[0].item()

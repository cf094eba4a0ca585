import itertools
import operator

import numpy as np
import pytest
from oracles import reference
from support.arrays import (
    BFLOAT16,
    BOOL,
    COMPLEX,
    DTYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    assert_all_same_bits,
    assert_same_bits,
    edge_values,
    from_parts,
    ib_dtype,
    part_dtype,
    random_values,
)

import isobit as ib


def operand_pairs(dtype):
    """Every pair of edge values, then random ones. The odd length puts some in a vector's tail."""
    if dtype in COMPLEX:
        a, b = operand_pairs(part_dtype(dtype))
        return from_parts(a, b), from_parts(np.roll(a, 30), np.roll(b, 30))
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    more = random_values(np.random.default_rng(0), (2, 1001), dtype)
    return np.concatenate([a, more[0], a[::-1]]), np.concatenate([b, more[1], b[::-1]])


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_ops_follow_the_contract(device, dtype):
    a, b = operand_pairs(dtype)
    x, y = ib.asarray(a, device=device), ib.asarray(b, device=device)
    cases = {
        "where": (ib.where(ib.real(x) < ib.real(y), x, y), np.where(reference.apply("less", a.real, b.real), a, b))
    }
    for arity, names in enumerate([reference.UNARY, reference.BINARY, ["fma"]], 1):
        for name in names:
            if reference.models(name, dtype):
                cases[name] = (getattr(ib, name)(*[x, y, x][:arity]), reference.apply(name, *[a, b, a][:arity]))
    assert_all_same_bits(cases)


def hard_cast_inputs(dtype):
    """Every 16-bit value. For wider dtypes, ties between neighbours of each float dtype, and values just off them."""
    if dtype in COMPLEX:
        parts = hard_cast_inputs(part_dtype(dtype))
        return np.concatenate([from_parts(parts, parts[::-1]), edge_values(dtype)])
    if dtype.itemsize == 2:
        return np.arange(65536, dtype=np.uint16).view(dtype)
    ties = [
        2**power + odd * 2 ** (power - digits)
        for digits in (8, 11, 24, 53)
        for power in range(digits, 64)
        for odd in (1, 3)
    ]
    near = np.array(
        [(tie + nudge) % 2**64 for tie in [*ties, *(2**power for power in range(65))] for nudge in (-1, 0, 1)],
        np.uint64,
    )
    if dtype in FLOATS:
        values = np.concatenate(
            [near * 2.0**scale for scale in (0, -30, -60, -170, 70)] + [[65519.99, 65520, 2.0**-25, 2.0**-134]]
        )
    else:
        values = near
    with np.errstate(all="ignore"):
        values = np.concatenate([values, -values]).astype(dtype)
    return np.concatenate([values, edge_values(dtype), random_values(np.random.default_rng(1), 1000, dtype)])


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_round_once_and_saturate(device, source):
    data = hard_cast_inputs(source)
    x = ib.asarray(data, device=device)
    targets = [BOOL, *COMPLEX] if source in COMPLEX else DTYPES
    assert_all_same_bits({f"to {to}": (ib.astype(x, ib_dtype(to)), reference.astype(data, to)) for to in targets})


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_rounding_at_ties_and_where_fractions_end(device, dtype):
    places = np.array([0, 1, 2, 3, *2.0 ** np.array([6, 7, 8, 9, 10, 11, 22, 23, 24, 31, 51, 52, 53, 63])])
    near = reference.astype(places[:, None] + [-1.5, -1, -0.5, 0, 0.5, 1], dtype)
    data = np.concatenate([near, *(reference.apply("nextafter", near, side) for side in (0.0, np.inf))]).ravel()
    data = np.concatenate([data, -data])
    x = ib.asarray(data, device=device)
    names = ["round", "floor", "ceil", "trunc"]
    assert_all_same_bits({name: (getattr(ib, name)(x), reference.apply(name, data)) for name in names})


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", [INTEGERS[0], INTEGERS[3], INTEGERS[6]], ids=str)
def test_bitwise_ops_on_broadcast_and_strided_operands(device, dtype):
    data = random_values(np.random.default_rng(3), (67, 140), dtype)
    counts = np.arange(-2, 68).astype(dtype)
    x, y = ib.asarray(data, device=device), ib.asarray(counts, device=device)
    cases = {}
    for name in ["bitwise_and", "bitwise_or", "bitwise_xor", *reference.SHIFTS]:
        function = getattr(ib, name)
        cases[name] = (function(x[:, ::-2], y), reference.apply(name, data[:, ::-2], counts))
        cases[f"{name}, transposed"] = (
            function(x.T[:70], y[:, None]),
            reference.apply(name, data.T[:70], counts[:, None]),
        )
    assert_all_same_bits(cases)


def test_clip(device):
    x = ib.asarray([-2.0, -0.0, 0.5, 3.0, np.nan], device=device)
    assert_all_same_bits(
        {
            "both": (ib.clip(x, 0, 1), np.float32([0, 0, 0.5, 1, np.nan])),
            "below": (ib.clip(x, min=-1), np.float32([-1, -0.0, 0.5, 3, np.nan])),
            "above": (ib.clip(x, max=x[::-1]), np.float32([np.nan, -0.0, 0.5, -0.0, np.nan])),
            "wider bound": (
                ib.clip(x, ib.zeros((), dtype=ib.float64, device=device)),
                np.float32([0, 0, 0.5, 3, np.nan]),
            ),
            "float bound": (ib.clip(ib.arange(3, device=device), 0.5), np.float32([0.5, 1, 2])),
            "neither": (ib.clip(x), np.asarray(x)),
            "integers": (ib.clip(ib.arange(5, dtype=ib.uint8, device=device), 1, 3), np.uint8([1, 1, 2, 3, 3])),
        }
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_bits_do_not_depend_on_fusion(device, dtype):
    a, b = operand_pairs(dtype)
    x, y = ib.asarray(a, device=device), ib.asarray(b, device=device)
    quotient = reference.apply("divide", a, b)
    negated = reference.apply("negative", quotient)
    integer = np.dtype(f"i{dtype.itemsize}")
    assert_all_same_bits(
        {
            "negated": (-(x / y), negated),
            "viewed": ((x / y).view(ib_dtype(integer)) + 1, quotient.view(integer) + 1),
            "chosen": (ib.where(x == x, -(x / y), x), np.where(reference.apply("equal", a, a), negated, a)),
        }
    )


def test_nothing_is_contracted(device):
    a, b, c = np.random.default_rng(2).standard_normal((3, 70_000), np.float32)
    x, y, z = (ib.asarray(each, device=device) for each in (a, b, c))
    assert_same_bits(x * y + z, a * b + c)


@pytest.mark.parametrize("size", [65_535, 65_536, 65_537])
def test_sizes_around_the_switch_to_vectors(device, size):
    data = random_values(np.random.default_rng(size), size + 1, np.dtype("int16"))
    x = ib.asarray(data, device=device)
    assert_same_bits(-x[:-1], -data[:-1])
    assert_same_bits(-x[1:], -data[1:])


def test_promotion_of_every_pair():
    for a, b in itertools.product(DTYPES, DTYPES):
        x, y = ib.zeros(1, dtype=ib_dtype(a)), ib.zeros(1, dtype=ib_dtype(b))
        common = reference.promote(a, b)
        if common is None:
            with pytest.raises(TypeError, match=f"add: no dtype holds both {a} and {b}"):
                x + y
        else:
            assert (x + y).dtype == ib.result_type(x, y.dtype) == ib_dtype(common)
            assert (x / y).dtype == (ib.float32 if common in [BOOL, *INTEGERS] else ib_dtype(common))
            assert (x == y).dtype == ib.bool


@pytest.mark.parametrize(
    ("dtype", "scalar", "result"),
    [
        (ib.bool, True, ib.bool),
        (ib.bool, 2, ib.int64),
        (ib.bool, 2.5, ib.float32),
        (ib.int8, True, ib.int8),
        (ib.int8, -128, ib.int8),
        (ib.uint64, 2**64 - 1, ib.uint64),
        (ib.int64, 0.5, ib.float32),
        (ib.float16, 10**30, ib.float16),
        (ib.float64, 0.1, ib.float64),
        (ib.float16, np.float64(2), ib.float16),
        (ib.int8, np.int64(2), ib.int8),
        (ib.int64, 1j, ib.complex64),
        (ib.bfloat16, 1j, ib.complex64),
        (ib.float64, np.complex64(1j), ib.complex128),
        (ib.complex64, 0.1, ib.complex64),
    ],
)
def test_scalars_take_the_dtype_of_the_array(dtype, scalar, result):
    x = ib.ones(2, dtype=dtype)
    assert (x * scalar).dtype == (scalar * x).dtype == ib.result_type(x, scalar) == result


@pytest.mark.parametrize(("dtype", "scalar"), [(ib.int8, 128), (ib.uint8, -1), (ib.int64, 2**63), (ib.uint64, 2**64)])
def test_an_integer_that_does_not_fit_is_refused(dtype, scalar):
    with pytest.raises(OverflowError, match=f"add: the integer .* does not fit {dtype}"):
        ib.ones(2, dtype=dtype) + scalar


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_scalar_is_float32_in_16_bit_arithmetic_only(dtype):
    x = ib.asarray(np.array([2.0**-10, 0.1], dtype))
    assert (x * 65536.0)[0].item() == 64
    assert (x == 0.1).tolist() == [False, True]


def test_float_functions_take_integers_to_float32():
    x = ib.asarray([1, 4], dtype=ib.int8)
    for function in (ib.sqrt, ib.rsqrt, ib.exp, ib.log, ib.sigmoid, ib.tanh):
        assert_same_bits(function(x), function(ib.asarray([1.0, 4.0])))


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]
)
def test_operators_either_way_round(name):
    data = np.array([-3.5, 2, 7], np.float32)
    x, function = ib.asarray(data), getattr(operator, name)
    with ib.options(jit="never"):
        assert_same_bits(function(x, 2), function(data, 2))
        assert_same_bits(function(2, x), function(2, data))
        assert_same_bits(function(x, x[::-1]), function(data, data[::-1]))


@pytest.mark.parametrize("name", ["pow", "and", "or", "xor", "lshift", "rshift"])
def test_integer_operators_either_way_round_and_in_place(name):
    data = np.array([0, 3, 5], np.int16)
    x, function = ib.asarray(data), getattr(operator, f"__{name}__")
    with ib.options(jit="never"):
        assert_same_bits(function(x, 2), function(data, 2))
        assert_same_bits(function(6, x), function(6, data))
        assert_same_bits(~x, ~data)
        assert getattr(operator, f"i{name}")(x, x[::-1]) is x
        assert_same_bits(x, function(data, data[::-1]))


def test_an_in_place_operator_changes_the_object_and_no_other():
    x = ib.asarray([1.0, 2.0])
    alias, piece, result, host = x, x[:1], x * 2, np.asarray(x)
    x += 1
    assert alias.tolist() == [2, 3]
    assert (piece.tolist(), result.tolist(), host.tolist()) == ([1], [2, 4], [1, 2])


def test_view_keeps_bits(device):
    data = edge_values(np.dtype("float32")).reshape(2, -1)
    x = ib.asarray(data, device=device)
    assert_same_bits(x.view(ib.int32), data.view(np.int32))
    assert_same_bits(x.view(ib.bfloat16), data.view(BFLOAT16))
    assert_same_bits(x.T.view(ib.float64), data.T.copy().view(np.float64))
    assert_same_bits(x[0, 1:5].view(ib.uint64), data[0, 1:5].view(np.uint64))
    assert_same_bits(x.view(ib.bool), data.view(np.uint8) != 0)


def test_known_faults_of_other_libraries(device):
    def scalar(value, dtype=ib.float32):
        return ib.asarray([value], dtype=dtype, device=device)

    assert (scalar(4.6875) / scalar(0.9375)).item() == 5
    assert (scalar(-np.inf) * scalar(1e-45)).item() == -np.inf
    assert (scalar(2.2e-313, ib.float64) + 0).item() == 2.2e-313
    rows = (2 * ib.reshape(ib.arange(15.0, device=device), (5, 3))[::-1]).tolist()
    assert (rows[0], rows[-1]) == ([24, 26, 28], [0, 2, 4])
    for size in (7, 8):
        zero, minus_zero = (ib.asarray([value] * size, device=device) for value in (0.0, -0.0))
        assert_same_bits(ib.minimum(zero, minus_zero), minus_zero)
        assert_same_bits(ib.minimum(minus_zero, zero), minus_zero)
    large = ib.asarray(np.arange(10.5, 15.51, 1 / 16), dtype=ib.bfloat16, device=device)
    assert_same_bits(ib.nn.gelu(large, approximate="tanh"), large)

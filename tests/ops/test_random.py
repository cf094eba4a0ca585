"""The manual's mapping from a key and an index to a value, written again in NumPy."""

import math
import re

import numpy as np
import pytest
from oracles import reference
from oracles.draws import LOW_WORD, philox
from support.arrays import FLOATS, INTEGERS, assert_all_same_bits, assert_same_bits, ib_dtype

import isobit as ib

SEED = 0x0123456789ABCDEF
# Enough for vectors on a GPU, and odd.
SIZE = 66_001


def blocks(first, count, use=0):
    numbers = np.arange(first, first + count, dtype=np.uint64)
    return philox(SEED, [numbers & LOW_WORD, numbers >> 32, np.uint64(use), np.uint64(0)])


def stream(dtype, count=SIZE, offset=0):
    first, skipped = divmod(offset, 16 // np.dtype(dtype).itemsize)
    return blocks(first, count + 1).view(dtype).ravel()[skipped : skipped + count]


def fractions(dtype):
    digits = np.finfo(dtype).nmant + 1
    return (stream(f"u{dtype.itemsize}") >> (8 * dtype.itemsize - digits)).astype(dtype) * 2.0**-digits


def test_the_published_known_answer(device):
    """tests/cpp/philox_test.cpp has those whose counters no draw reaches."""
    assert ib.random.bits(ib.random.key(0, device=device), 4).tolist() == [
        0x6627E8D5,
        0xE169C58D,
        0xBC57AC4C,
        0x9B00DBD8,
    ]


@pytest.mark.parametrize("offset", [0, 3, 2**31 - 1000, 2**34 - 1001, 2**62 - SIZE])
def test_bits_and_split_follow_the_mapping(device, offset):
    key = ib.random.key(SEED, device=device)
    for dtype in INTEGERS[4:]:
        expected = stream(dtype if dtype.itemsize == 8 else np.uint32, offset=offset).astype(dtype)
        assert_same_bits(ib.random.bits(key, SIZE, dtype=ib_dtype(dtype), offset=offset), expected, str(dtype))
    assert_same_bits(ib.random.split(key, 9, offset=offset), blocks(offset, 9, use=1).view(np.uint64)[:, 0])


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_follows_the_mapping(device, dtype):
    key, wide = ib.random.key(SEED, device=device), np.promote_types(dtype, np.float32)
    cases = {}
    for low, high in [(0, 1), (-3, 0), (100, 101.5)]:
        scaled = reference.astype(reference.apply("fma", fractions(wide), high - low, low), dtype)
        below = reference.apply("nextafter", np.array(high, dtype), -np.inf)
        drawn = ib.random.uniform(key, SIZE, low=low, high=high, dtype=ib_dtype(dtype))
        cases[f"{low} to {high}"] = (drawn, np.where(scaled < below, scaled, below))
    assert_all_same_bits(cases)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_normal_follows_the_mapping(device, dtype):
    wide = np.promote_types(dtype, np.float32)
    unit = 2.0 ** (-8 * wide.itemsize)
    first, second = stream(f"u{wide.itemsize}", SIZE + 1).reshape(-1, 2).T
    turns = np.stack([second + int(0.25 / unit), second], axis=-1).view(f"i{wide.itemsize}")
    u = reference.apply("fma", reference.astype(first >> 1, wide), 2 * unit, unit)
    radius = ib.sqrt(-2 * ib.log(ib.asarray(u, device="interp")))
    sine = ib.sin(ib.asarray(reference.astype(turns, wide) * (2 * math.pi * unit), device="interp"))
    drawn = ib.random.normal(ib.random.key(SEED, device=device), SIZE, dtype=ib_dtype(dtype))
    assert_same_bits(drawn, reference.astype(np.ravel(radius[:, None] * sine)[:SIZE], dtype))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 6, "int64"), (-128, 128, "int8"), (5, 6, "uint16"), (-(2**63), 2**63, "int64"), (1, 2**64 - 1, "uint64")],
)
def test_integers_follow_the_mapping(device, low, high, dtype):
    wholes = [int.from_bytes(block.tobytes(), "little") for block in blocks(7, SIZE)]
    drawn = ib.random.integers(ib.random.key(SEED, device=device), low, high, SIZE, dtype=ib_dtype(dtype), offset=7)
    assert_same_bits(drawn, np.array([low + (whole * (high - low) >> 128) for whole in wholes], dtype))


DRAWS = {
    "bits": ib.random.bits,
    "uniform": ib.random.uniform,
    "normal": ib.random.normal,
    "integers": lambda key, shape, **keywords: ib.random.integers(key, -5, 1000, shape, **keywords),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.exhaustive_on_opencl
def test_chunks_shapes_and_views_give_the_values_of_one_draw(device, name):
    key, draw = ib.random.key(SEED, device=device), DRAWS[name]
    whole = np.asarray(draw(key, 300 * 301))
    grid = whole.reshape(300, 301)
    chunks = [draw(key, end - start, offset=start) for start, end in [(0, 1), (1, 70_002), (70_002, 300 * 301)]]
    assert_same_bits(np.concatenate(chunks), whole)
    assert_same_bits(draw(key, (), offset=77), whole[77])
    assert_same_bits(draw(key, (300, 301)).T + 0 * ib.asarray(grid.T.copy(), device=device), grid.T)
    assert_same_bits(draw(key, (300, 301))[::-1, 1::3], grid[::-1, 1::3])
    assert_same_bits(ib.sum(draw(key, (300, 301)), axis=1), reference.tree_sum(grid, 1))


def test_an_array_of_keys_gives_a_draw_for_each(device):
    keys = ib.random.split(ib.random.split(ib.random.key(SEED, device=device)), 3)
    drawn = np.asarray(ib.random.normal(keys, 50))
    assert drawn.shape == (2, 3, 50)
    assert len(np.unique(drawn)) == drawn.size
    assert_same_bits(ib.random.normal(keys[1, 2], 50, device="interp"), drawn[1, 2])


def test_a_draw_fuses_and_is_never_stored():
    total = ib.sum(ib.square(ib.random.normal(ib.random.key(1), (1000, 1000))), axis=1)
    assert len(ib.explain(total).kernels) == 1
    before = ib.stats().allocated_bytes
    ib.eval(total)
    assert ib.stats().allocated_bytes - before < 100_000


def test_new_keys_and_offsets_need_no_new_kernel():
    ib.eval(ib.random.uniform(ib.random.key(1), 1000, offset=4))
    before = ib.stats()
    ib.eval(ib.random.uniform(ib.random.key(2), 1000, offset=1004))
    assert (ib.stats().compiles, ib.stats().cache_hits) == (before.compiles, before.cache_hits)


@pytest.mark.parametrize("dtype", [ib.float32, ib.float64], ids=str)
def test_values_have_their_distributions(dtype):
    """Kolmogorov and Smirnov's test, and the correlation of neighbours, each at a level of about 0.1%."""
    count, key = 1 << 20, ib.random.key(2)
    normal = ib.random.normal(key, count, dtype=dtype)
    for shares in (ib.random.uniform(key, count, dtype=dtype), (1 + ib.erf(normal * math.sqrt(0.5))) / 2):
        x = np.asarray(shares)
        assert abs(np.sort(x) - np.linspace(0, 1, count)).max() * math.sqrt(count) < 1.95
        assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) * math.sqrt(count) < 3.3


def test_a_negative_seed_is_its_twos_complement():
    assert ib.random.key(-1).item() == ib.random.key(2**64 - 1).item() == 2**64 - 1


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda key: ib.random.key(1.5), TypeError, "key: the seed must be an integer"),
        (lambda key: ib.random.key(2**64), OverflowError, "key: the seed must lie from -2^63 to 2^64 - 1"),
        (lambda key: ib.random.normal(0, 3), TypeError, "normal: the first argument is a key, not int"),
        (lambda key: ib.random.normal(ib.zeros(()), 3), TypeError, "normal: a key is uint64, not float32"),
        (lambda key: ib.random.normal(key, 3, dtype=ib.int32), TypeError, "normal: does not give int32"),
        (lambda key: ib.random.uniform(key, 3, dtype=ib.complex64), TypeError, "uniform: does not give complex64"),
        (lambda key: ib.random.bits(key, 3, dtype=ib.int32), TypeError, "bits: does not give int32"),
        (lambda key: ib.random.bits(key, (2, -1)), ValueError, "bits: the shape (2, -1) has a negative size"),
        (lambda key: ib.random.bits(key, 3, offset=-1), ValueError, "bits: 3 values from offset -1"),
        (lambda key: ib.random.bits(key, 3, offset=2**62 - 2), ValueError, "within indices 0 to 2^62"),
        (lambda key: ib.random.normal(key, None), TypeError, "normal: takes an integer or a sequence of integers"),
        (lambda key: ib.random.split(key, -1), ValueError, "split: the shape (-1,) has a negative size"),
        (lambda key: ib.random.uniform(key, low=1, high=1), ValueError, "uniform: from 1 to 1 is no range"),
        (lambda key: ib.random.uniform(key, high=ib.inf), ValueError, "uniform: from 0 to inf is no range"),
        (lambda key: ib.random.uniform(key, low=ib.nan), ValueError, "uniform: from nan to 1 is no range"),
        (lambda key: ib.random.integers(key, 3, 3), ValueError, "integers: no integer lies in [3, 3)"),
        (lambda key: ib.random.integers(key, 0, 2.5), TypeError, "integers: high must be an integer"),
        (lambda key: ib.random.integers(key, 0, 257, dtype=ib.uint8), OverflowError, "[0, 257) does not fit uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misuse_is_named(misuse, error, message):
    with pytest.raises(error, match=re.escape(message)):
        misuse(ib.random.key(0))


def test_categorical_follows_the_probabilities():
    probabilities = np.array([0.5, 0, 0.3, 0.19, 0.01], np.float32)
    logits = ib.broadcast_to(ib.log(ib.asarray(probabilities)) + 7, (100_000, 5))
    counts = np.bincount(np.asarray(ib.random.categorical(ib.random.key(0), logits)))
    assert (abs(counts - 100_000 * probabilities) <= 4 * np.sqrt(100_000 * probabilities)).all()


@pytest.mark.slow_on_opencl
def test_a_rows_category_is_the_same_in_any_batch(device):
    logits = np.random.default_rng(0).standard_normal((6, 300), np.float32)
    keys = ib.random.split(ib.random.key(5, device="interp"), 6)
    alone = [int(ib.random.categorical(keys[i], ib.asarray(logits[i], device="interp"))) for i in range(6)]
    assert ib.random.categorical(keys, ib.asarray(logits, device=device)).tolist() == alone
    assert len(set(alone)) > 3


def test_categorical_counts_its_offset_in_rows():
    key, logits = ib.random.key(1, device="interp"), ib.zeros((9, 50), device="interp")
    assert ib.random.categorical(key, logits[4:], offset=4).tolist() == ib.random.categorical(key, logits).tolist()[4:]
    with pytest.raises(ValueError, match=r"categorical: keys of shape \(2,\) do not lead"):
        ib.random.categorical(ib.random.split(key), logits)

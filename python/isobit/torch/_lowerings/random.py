"""Lowerings of random ops. Each takes one key from PyTorch's CPU generator, and so draws alike on every device."""

import math
from typing import Any, TypeAlias

import torch

import isobit as ib

from ..._core import Array
from .._settings import UnsupportedOpError
from .indexing import count_before
from .table import LIBRARY, Call, Operand, is_float, lowers, widened

_Generator: TypeAlias = torch.Generator | None


# Below this, the 24 bits of a float32 draw would be too coarse a measure of a probability.
_SMALL_PROBABILITY = 2**-12


def _open_unit(key: Array, shape: tuple[int, ...], dtype: ib.DType) -> Array:
    """In (0, 1), with 32 random bits or more, for a logarithm or a division. It is `random.categorical`'s draw."""
    if dtype == ib.float64:
        return ib.maximum(ib.random.uniform(key, shape, dtype=dtype), 2.0**-54)
    return ib.minimum((ib.astype(ib.random.bits(key, shape), ib.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)


def _happens(call: Call, p: Operand, generator: _Generator) -> Array:
    """True with the probability `p`."""
    key, dtype = call.draw_key(generator), ib.float64 if call.dtype == ib.float64 else ib.float32
    if isinstance(p, Array):
        call.require_all((p >= 0) & (p <= 1), p, "a probability is {}; each must be from 0 to 1")
        coarse, fine = ib.random.uniform(key, call.shape, dtype=dtype), _open_unit(key, call.shape, dtype)
        return ib.where(p < _SMALL_PROBABILITY, fine, coarse) < p
    call.require(0 <= p.real <= 1, f"the probability is {p}; it must be from 0 to 1")
    if p.real < _SMALL_PROBABILITY:
        return _open_unit(key, call.shape, dtype) < p
    return ib.random.uniform(key, call.shape, dtype=dtype) < p


def _real_dtype(call: Call) -> ib.DType:
    if ib.isdtype(call.dtype, "complex floating"):
        raise UnsupportedOpError(f"isobit draws real floats, and not {call.dtype}")
    call.require(is_float(call.dtype), f"it draws floats, and not {call.dtype.name}; cast the result")
    return call.dtype


def _positive(call: Call, x: Array) -> Array:
    """So that it does not round to 0 in the result's dtype."""
    limits = ib.finfo(call.dtype)
    return ib.maximum(x, limits.smallest_normal * limits.eps)


@lowers("rand", "rand_like")
def _rand(call: Call, *_: Any, generator: _Generator = None, **placement: Any) -> Array:
    return _uniform(call, None, generator=generator)


@lowers("uniform")
def _uniform(call: Call, x: Array | None, low: float = 0, high: float = 1, generator: _Generator = None) -> Array:
    dtype = _real_dtype(call)
    most = ib.finfo(dtype).max
    is_valid = -most <= low <= high <= most and high - low <= most
    call.require(
        is_valid, f"{low} to {high} is no range of {dtype.name}; the ends must be in order, and finitely apart"
    )
    if low == high:
        return call.wide(low)
    return ib.random.uniform(call.draw_key(generator), call.shape, low=low, high=high, dtype=dtype)


@lowers("randn", "randn_like")
def _randn(call: Call, *_: Any, generator: _Generator = None, **placement: Any) -> Array:
    return ib.random.normal(call.draw_key(generator), call.shape, dtype=widened(_real_dtype(call)))


@lowers("normal")
def _normal(
    call: Call, mean: Operand, std: Operand = 1, *_: Any, generator: _Generator = None, **placement: Any
) -> Array:
    if isinstance(std, Array):
        call.require_all(std >= 0, std, "a standard deviation is {}; each must be 0 or more")
    else:
        call.require(std.real >= 0, f"the standard deviation is {std}; it must be 0 or more")
    return _randn(call, generator=generator) * call.wide(std) + call.wide(mean)


@lowers("normal_functional")
def _normal_like(call: Call, x: Array, mean: float = 0, std: float = 1, generator: _Generator = None) -> Array:
    return _normal(call, mean, std, generator=generator)


@lowers("exponential")
def _exponential(call: Call, x: Array, rate: float = 1, generator: _Generator = None) -> Array:
    times = ib.log1p(-_open_unit(call.draw_key(generator), call.shape, _real_dtype(call))) / -rate
    return times if rate == math.inf else _positive(call, times)


@lowers("geometric")
def _geometric(call: Call, x: Array, p: float, generator: _Generator = None) -> Array:
    return ib.floor(ib.log1p(-_open_unit(call.draw_key(generator), call.shape, call.dtype)) / math.log1p(-p)) + 1


@lowers("cauchy")
def _cauchy(call: Call, x: Array, median: float = 0, sigma: float = 1, generator: _Generator = None) -> Array:
    dtype = widened(_real_dtype(call))
    unsigned, signed = (ib.uint64, ib.int64) if dtype == ib.float64 else (ib.uint32, ib.int32)
    # The tails come from angles near 0, where floats are finest.
    words = ib.random.bits(call.draw_key(generator), call.shape, dtype=unsigned).view(signed)
    return median - sigma / ib.tan((ib.astype(words, dtype) + 0.5) * (math.pi / (1 << 8 * dtype.itemsize)))


@lowers("log_normal")
def _log_normal(call: Call, x: Array, mean: float = 1, std: float = 2, generator: _Generator = None) -> Array:
    return _positive(call, ib.exp(_normal(call, mean, std, generator=generator)))


@lowers("bernoulli")
def _bernoulli(call: Call, x: Array, p: Operand | None = None, generator: _Generator = None) -> Array:
    return _happens(call, x if p is None else p, generator)


@lowers("native_dropout")
def _dropout(call: Call, x: Array, p: float, train: bool | None) -> tuple[Array, Array]:
    if train is False:
        return x, call.as_array(True, ib.bool)
    kept = ~_happens(call, p, None)
    return call.wide(x) * call.wide(kept) * (0 if p == 1 else 1 / (1 - p)), kept


def _integers(call: Call, low: int, high: int, generator: _Generator) -> Array:
    call.require(low < high, f"there is no integer from {low} to below {high}")
    if call.dtype == ib.bool:
        least, most = 0.0, 1.0
    else:
        limits = (ib.iinfo if ib.isdtype(call.dtype, "integral") else ib.finfo)(call.dtype)
        least, most = limits.min, limits.max
    call.require(least <= low and high - 1 <= most, f"{call.dtype.name} does not hold {low} to {high - 1}")
    return ib.random.integers(call.draw_key(generator), low, high, call.shape)


@lowers("randint", "randint_like.default", "randint_like.low_dtype")
def _randint(call: Call, *arguments: Any, generator: _Generator = None, **placement: Any) -> Array:
    low, high = [0, *(bound for bound in arguments if isinstance(bound, int))][-2:]
    return _integers(call, low, high, generator)


@lowers("random")
def _random(call: Call, x: Array, *bounds: int | None, generator: _Generator = None) -> Array:
    if is_float(x.dtype):
        past_the_last = int(2 / ib.finfo(x.dtype).eps) + 1
    else:
        past_the_last = 2 if x.dtype == ib.bool else ib.iinfo(x.dtype).max + 1
    low, high = (0, 0, *bounds)[-2:] if bounds else (0, None)
    return _integers(call, low or 0, past_the_last if high is None else high, generator)


@lowers("randperm")
def _randperm(call: Call, count: int, generator: _Generator = None, **placement: Any) -> Array:
    if is_float(call.dtype):
        call.require(
            count <= 2 / ib.finfo(call.dtype).eps + 1, f"{call.dtype.name} does not hold each of {count} numbers"
        )
    return ib.argsort(ib.random.bits(call.draw_key(generator), count, dtype=ib.uint64))


def _high_product(a: Array, b: Array) -> Array:
    """The upper 64 bits of the product of two uint64."""
    low = 2**32 - 1
    middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & low) * (b >> 32) + (middle & low) >> 32)


def _with_replacement(key: Array, weights: Array, greatest: Array, shape: tuple[int, ...]) -> Array:
    """Each class owns a run of integers. Their running sum is exact, where that of floats would lose small weights."""
    power = 62 - weights.shape[-1].bit_length() - ib.floor(ib.log2(greatest))
    # Powers of 2 scale exactly. One alone could be out of range.
    half = ib.floor(power / 2)
    runs = ib.astype(weights * ib.exp2(half) * ib.exp2(power - half), ib.uint64)
    ends = ib.cumulative_sum(runs, -1)
    drawn = _high_product(ib.random.bits(key, shape[key.ndim :], dtype=ib.uint64), ends[..., -1:])
    if ends.size == ends.shape[-1]:
        # The library's search takes one row, and compiles far sooner.
        return ib.searchsorted(ib.reshape(ends, -1)[:-1], drawn, side="right")
    return count_before(lambda end: end <= drawn, ends[..., :-1], shape)


@lowers("multinomial")
def _multinomial(
    call: Call, weights: Array, count: int, replacement: bool = False, generator: _Generator = None
) -> Array:
    return _sample(call, call.draw_key(generator), weights, count, replacement)


LIBRARY.define("seeded_multinomial(Tensor table, Tensor draws, Tensor weights, SymInt count, bool replace) -> Tensor")


@torch.library.register_fake("isobit::seeded_multinomial", lib=LIBRARY)  # type: ignore[untyped-decorator]
def _samples(table: torch.Tensor, _: torch.Tensor, weights: torch.Tensor, *how: Any) -> torch.Tensor:
    return torch.multinomial(weights, *how)


@lowers("isobit.seeded_multinomial")
def _seeded_multinomial(call: Call, table: Array, draws: Array, weights: Array, count: int, replace: bool) -> Array:
    """`multinomial` inside `sequence_seeds`. The first two operands are those of `next_draw`."""
    call.name, rows, seeds = "multinomial", math.prod(weights.shape[:-1]), table.shape[1]
    call.require(
        rows % seeds == 0,
        f"sequence_seeds has {seeds} seeds, and the weights have {rows} rows; give a seed for each sequence",
    )
    words = table.view(ib.uint64)
    # Philox makes unrelated values of keys that are neighbours, so a sequence's keys can count up.
    first_keys = ib.random.bits(words[0], rows // seeds, dtype=ib.uint64) + words[1, :, None]
    keys = ib.reshape(first_keys + ib.astype(draws, ib.uint64), weights.shape[:-1])
    return _sample(call, keys, weights, count, replace)


def _sample(call: Call, key: Array, weights: Array, count: int, replacement: bool) -> Array:
    """There is one key, or one for each row."""
    call.require(is_float(weights.dtype), f"the weights must be floats, and not {weights.dtype.name}")
    classes = weights.shape[-1]
    call.require(count > 0 and classes > 0, f"it takes at least one draw and one class, and has {count} and {classes}")
    call.require(replacement or count <= classes, f"{count} draws from {classes} classes need replacement=True")
    weights = ib.astype(weights, widened(weights.dtype))
    greatest = ib.max(weights, -1, keepdims=True)
    call.require_all(
        ib.isfinite(weights) & (weights >= 0), weights, "a weight is {}; each must be finite and 0 or more"
    )
    call.require_all(greatest != 0, greatest, "the weights of a row are all 0; one must be positive")
    if count == 1:
        return ib.random.categorical(key, ib.log(weights))
    if replacement:
        return _with_replacement(key, weights, greatest, call.shape)
    # The first to finish, of races whose times are exponential at these rates. A quotient could overflow, and tie.
    times = -ib.log1p(-_open_unit(key, weights.shape[key.ndim :], weights.dtype))
    return ib.topk(ib.log(weights) - ib.log(times), count).indices

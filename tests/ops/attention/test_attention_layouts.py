"""A sequence has the same results and gradients wherever it lies, and however that is described."""

import itertools

import numpy as np
import pytest
from support.arrays import assert_same_bits
from support.attention import ORDERS, Results, assert_same, operands, run

import isobit as ib

HEADS, KEY_HEADS, SIZE, PAGE = 2, 1, 8, 16


class Sequence:
    """One sequence, and ways to compute it among others. Each way gives its own part of the results."""

    def __init__(self, device, length, dtype, seed, **options):
        self.device, self.length, self.options = device, length, options
        self.rng = np.random.default_rng(seed)
        self.arrays = operands(1, HEADS, KEY_HEADS, length, length, SIZE, SIZE, dtype)
        self.alone = run(device, *self.arrays, **options)

    def among(self, before, after, is_padding):
        """Padding is NaN, and has no gradient. Other sequences have ordinary values."""

        def filler(x, count, which):
            shape = (*x.shape[:2], count, SIZE)
            return (
                np.full(shape, 0 if which == 3 else np.nan) if is_padding else self.rng.standard_normal(shape)
            ).astype(x.dtype)

        return [np.concatenate([filler(x, before, i), x, filler(x, after, i)], 2) for i, x in enumerate(self.arrays)]

    def own_part(self, results, first, row=0):
        return Results(*(x[row : row + 1, :, first : first + self.length] for x in results[:5]))

    def margins(self):
        return [int(x) for x in self.rng.integers(1, 70, 2)]

    def padded_in_a_batch(self):
        (before, after), total = (margins := self.margins()), self.length + sum(margins)
        rows = zip(self.among(0, before + after, False), self.among(before, after, True), strict=True)
        places = {"key_start": [0, before], "key_stop": [total, before + self.length]}
        return self.own_part(run(self.device, *map(np.concatenate, rows), **places, **self.options), before, 1)

    def packed(self):
        before, after = self.margins()
        offsets = np.cumsum([before // 2, before - before // 2, self.length, after])
        return self.own_part(
            run(self.device, *self.among(before, after, False), offsets=offsets, **self.options), before
        )

    def packed_by_a_mask(self):
        before, after = self.margins()
        numbers = np.repeat([0, 1, 2], [before, self.length, after])
        distances = np.arange(len(numbers))[:, None] - np.arange(len(numbers))
        seen = (numbers[:, None] == numbers) & (abs(distances) < (self.options["window"] or np.inf))
        seen &= (distances >= 0) | (not self.options["causal"])
        arrays = self.among(before, after, False)
        bias = np.where(seen, 0, -np.inf).astype(arrays[0].dtype)
        return self.own_part(run(self.device, *arrays, mask=bias, ordering=self.options["ordering"]), before)

    def paged(self):
        q, k, v, gradient = self.arrays
        count = -(-self.length // PAGE)
        table = self.rng.permutation(count + 3)[:count]
        slots = (table[:, None] * PAGE + np.arange(PAGE)).reshape(-1)[: self.length]
        pools = np.full((2, (count + 3) * PAGE, KEY_HEADS, SIZE), np.nan, k.dtype)
        pools[:, slots] = np.concatenate([k, v]).swapaxes(1, 2)
        pools = pools.reshape(2, -1, PAGE, KEY_HEADS, SIZE).swapaxes(2, 3)
        results = run(
            self.device, q, *pools, gradient, block_table=np.append(table, -1), key_stop=self.length, **self.options
        )
        of_k, of_v = (x.swapaxes(1, 2).reshape(1, -1, KEY_HEADS, SIZE)[:, slots].swapaxes(1, 2) for x in results[3:5])
        return results._replace(k=of_k, v=of_v)

    def check_chunk(self, first, stop):
        """The cache holds only the keys that the chunk sees. Their gradients are then parts of sums."""
        q, k, v, gradient = self.arrays
        evicted = max(first - (self.options["window"] or np.inf) + 1, 0)
        arrays = q[:, :, first:stop], k[:, :, evicted:stop], v[:, :, evicted:stop], gradient[:, :, first:stop]
        part = run(self.device, *arrays, evicted=evicted, **self.options)
        for name in ("result", "lse", "q"):
            assert_same_bits(
                getattr(part, name), getattr(self.alone, name)[:, :, first:stop], f"{name} of {first} to {stop}"
            )

    def check(self, boundaries):
        for way in (self.padded_in_a_batch, self.packed, self.packed_by_a_mask, self.paged):
            assert_same(way(), self.alone, way.__name__)
        if self.options["causal"]:
            cuts = [0, *sorted(self.rng.choice(range(1, self.length), 2, replace=False).tolist()), self.length]
            tokens = [(token, token + 1) for boundary in boundaries for token in (boundary - 1, boundary)]
            for first, stop in [*itertools.pairwise(cuts), *tokens]:
                self.check_chunk(first, stop)


KINDS = [(True, None), (True, 21), (False, None)]


@pytest.mark.parametrize(("causal", "window"), KINDS)
@pytest.mark.parametrize(
    ("device", "dtype", "ordering"), [("interp", *ORDERS[0]), ("interp-warp32", *ORDERS[1])], ids=str
)
def test_across_a_block(device, dtype, ordering, causal, window):
    Sequence(device, 67, dtype, 0, causal=causal, window=window, ordering=ordering).check([16, 64])


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("causal", "window"), [*KINDS, (True, 1100)])
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
def test_across_every_block_and_run(compiled_device, dtype, ordering, causal, window):
    length = 2100 if window else 1100
    sequence = Sequence(compiled_device, length, dtype, window or 1, causal=causal, window=window, ordering=ordering)
    sequence.check(range(64, length, 64))


@pytest.mark.parametrize(("dtype", "ordering"), ORDERS[:2], ids=str)
def test_packed_queries_over_a_paged_cache(dtype, ordering):
    """One call mixes a prefill's chunk with a single token, as a server does."""
    q, k, v, _ = operands(4, 2, 1, 16, 16, 8, 8, dtype)
    table, stops, ends = np.array([[2, 0, -1], [3, 1, 2]]), [20, 41], [5, 6]
    both = run(
        "interp", q[:1, :, :6], k, v, causal=True, offsets=ends, block_table=table, key_stop=stops, ordering=ordering
    )
    for pages, stop, rows in zip(table, stops, (slice(0, 5), slice(5, 6)), strict=True):
        cache = (np.concatenate(x[pages], 1)[None, :, :stop] for x in (k, v))
        assert_same_bits(
            both.result[:, :, rows], run("interp", q[:1, :, rows], *cache, causal=True, ordering=ordering).result
        )


def test_padding_does_not_change_the_gradient_of_the_sinks():
    def of_sinks(arrays, **options):
        q, k, v, gradient = (ib.asarray(x, device="interp") for x in arrays)
        options |= {"causal": True, "sinks": [0.5, 1.5]}
        return ib.nn.attention_backward(
            gradient, q, k, v, *ib.nn.attention(q, k, v, return_lse=True, **options), **options
        ).sinks

    sequence = Sequence("interp", 37, np.dtype("float32"), 0)
    for before in (1, 3, 6):
        padded = of_sinks(sequence.among(before, 2, True), key_start=before, key_stop=before + 37)
        assert_same_bits(padded, of_sinks(sequence.arrays))

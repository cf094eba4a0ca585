"""Attention is close to its definition in float64. bench/attention_error.py compares with FlashAttention itself."""

import numpy as np
import pytest
from support.arrays import BFLOAT16
from support.attention import FLOAT16, FLOAT32, FLOAT64, operands, run

import isobit as ib


def definition(q, k, v, bias, sinks, softcap):
    scores = softcap * np.tanh(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) / softcap) + bias
    e = np.where(np.tri(*scores.shape[2:], dtype=bool), np.exp(scores), 0)
    total = e.sum(3) + np.exp(sinks)[:, None]
    return e @ v / total[..., None], np.log(total)


@pytest.mark.parametrize(
    ("dtype", "ordering", "tolerance"), [(FLOAT64, "tree", 1e-7), (FLOAT16, "hopper", 0.01)], ids=str
)
def test_the_gradients_are_the_derivatives(dtype, ordering, tolerance):
    rng = np.random.default_rng(0)
    *inputs, gradient = operands(2, 2, 1, 5, 5, 4, 3, dtype)
    inputs += [rng.standard_normal(shape).astype(dtype) for shape in [(2, 5, 5), (2,)]]
    q, k, v, bias, sinks = (ib.asarray(x, device="interp") for x in inputs)
    options = {"causal": True, "mask": bias, "sinks": sinks, "softcap": 2.0, "ordering": ordering}
    forward = ib.nn.attention(q, k, v, return_lse=True, **options)
    gradients = ib.nn.attention_backward(
        ib.asarray(gradient, device="interp"), q, k, v, *forward, mask_gradient=True, **options
    )

    inputs = [x.astype(FLOAT64) for x in inputs]
    for actual, expected in zip(forward, definition(*inputs, 2.0), strict=True):
        np.testing.assert_allclose(np.asarray(actual), expected, atol=tolerance)
    for which, actual in enumerate(gradients):
        step = 1e-6 * rng.standard_normal(inputs[which].shape)
        ends = [
            definition(*inputs[:which], inputs[which] + each, *inputs[which + 1 :], 2.0)[0] for each in (step, -step)
        ]
        assert (np.asarray(actual) * step).sum() * 2e6 == pytest.approx(
            ((ends[0] - ends[1]) * gradient).sum() * 1e6, abs=3 * tolerance
        )


def textbook(q, k, v, gradient, dtype=FLOAT64):
    """With a 16-bit dtype, it rounds what FlashAttention rounds: the weights, the scores' gradient and each result."""

    def rounded(x):
        return x.astype(FLOAT32).astype(dtype).astype(FLOAT64) if dtype != FLOAT64 else x

    q, k, v, gradient = (x[0, 0].astype(FLOAT64) for x in (q, k, v, gradient))
    scale = 1 / np.sqrt(q.shape[1])
    scores = q @ k.T * scale
    e = np.exp(scores - scores.max(1, keepdims=True))
    p, result = e / e.sum(1, keepdims=True), rounded(rounded(e) @ v / e.sum(1, keepdims=True))
    of_scores = rounded(p * (gradient @ v.T - (gradient * result).sum(1, keepdims=True)))
    return result, rounded(of_scores @ k * scale), rounded(of_scores.T @ q * scale), rounded(rounded(p).T @ gradient)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "ordering"), [(BFLOAT16, "hopper"), (FLOAT16, "hopper"), (BFLOAT16, "ampere")], ids=str
)
def test_the_error_is_about_flash_attentions(dtype, ordering, spread):
    rng = np.random.default_rng(0)
    # A few peaked rows make most of the error, so with fewer queries the ratio is mostly chance.
    shapes = [(512, spread), (32768, 1), (32768, 1), (512, 1)]
    arrays = [(rng.standard_normal((1, 1, rows, 32)) * size).astype(dtype) for rows, size in shapes]
    own = run("cpu", *arrays, ordering=ordering)
    for actual, exact, peers in zip((own.result, *own[2:5]), textbook(*arrays), textbook(*arrays, dtype), strict=True):
        assert np.linalg.norm(actual[0, 0].astype(FLOAT64) - exact) <= 1.2 * np.linalg.norm(peers - exact)

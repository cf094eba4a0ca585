"""GPT-2 with seeded weights, and the ways to compute one prompt's logits."""

from collections.abc import Callable

import numpy as np
from gpt2 import GPT2

import isobit as ib


def seeded_weights(
    device: ib.Device | str, layers: int = 12, width: int = 768, words: int = 50257, context: int = 1024
) -> dict[str, ib.Array]:
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (words, width), "wpe.weight": (context, width)}
    parts = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(layers):
        for part, (inputs, outputs) in parts.items():
            shapes[f"h.{layer}.{part}.weight"] = (inputs * width, outputs * width)
            shapes[f"h.{layer}.{part}.bias"] = (outputs * width,)
    for norm in ["ln_f", *(f"h.{layer}.ln_{number}" for layer in range(layers) for number in (1, 2))]:
        shapes |= {f"{norm}.weight": (width,), f"{norm}.bias": (width,)}
    return {
        name: ib.random.uniform(ib.random.key(seed, device=device), shape, low=-1, high=1) * width**-0.5
        + ("ln_" in name and name.endswith("weight"))
        for seed, (name, shape) in enumerate(shapes.items())
    }


def prompt_logits(
    model: GPT2, prompt: list[int], chunk: int = 0, batch: int = 1, row: int = 0, left: int = 0, right: int = 0
) -> ib.Array:
    """The prompt lies in one row of a batch of other tokens, padded, and is fed in chunks. The cache starts as NaN."""
    rng, length = np.random.default_rng(batch), left + len(prompt) + right
    tokens = rng.integers(0, model.weights["wte.weight"].shape[0], (batch, length))
    paddings = rng.integers(0, length, batch)
    tokens[row, left : left + len(prompt)], paddings[row] = prompt, left
    cache = [ib.full_like(past, ib.nan) for past in model.new_cache(batch, length + 3)]
    hidden: Callable[..., ib.Array] = ib.compile(model.hidden) if chunk == 1 else model.hidden
    parts = []
    for slot in range(0, length, chunk or length):
        some, first, padding = (
            ib.asarray(x, device=model.device) for x in (tokens[:, slot : slot + (chunk or length)], slot, paddings)
        )
        parts.append(hidden(some, cache, first if chunk == 1 else slot, padding)[row])
    if chunk:
        return ib.concat([model.logits(part) for part in parts])[left : left + len(prompt)]
    return model.logits(parts[0])[left : left + len(prompt)]


WAYS: dict[str, dict[str, int]] = {
    "alone": {},
    "first of 32, padded right": {"batch": 32, "right": 5},
    "18th of 32, padded left": {"batch": 32, "row": 17, "left": 7},
    "last of 32, padded both ways, in chunks": {"batch": 32, "row": 31, "left": 3, "right": 2, "chunk": 8},
    "in chunks": {"chunk": 5},
    "token by token": {"chunk": 1},
    "token by token in a batch": {"chunk": 1, "batch": 32, "row": 9, "left": 2},
}

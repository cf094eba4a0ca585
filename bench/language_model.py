"""Times GPT-2 in float32 beside the transformers library's on PyTorch, and checks it. Run with examples/ on the path.

speed    prefill and decode, on seeded weights
digests  one prompt's logits, computed every way and in both orders
real     against transformers, with the real weights
"""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gpt2 import GPT2, find_files, generate
from libraries import isobit_library, torch_libraries
from timing import median_seconds

import isobit as ib

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.seeded_gpt2 import WAYS, prompt_logits, seeded_weights

PROMPT = [464, 976, 10340, 319, 790, 3335, 11, 379, 262, 2866, 286, 4088, 13]
# The tokens before the one that is decoded.
CONTEXT = 256


def own_calls(model: GPT2, batch: int, length: int) -> list[Callable[[], object]]:
    """Eager and compiled. Each gives the last token's logits, and fills a cache."""
    past = CONTEXT if length == 1 else 0
    tokens, padding = (ib.asarray(x, device=model.device) for x in (np.full((batch, length), 7), [0] * batch))

    def call(step: Callable[..., ib.Array], cache: list[ib.Array], slot: int | ib.Array) -> None:
        ib.eval(step(tokens, cache, slot, padding), *cache)

    moving = ib.asarray(past, device=model.device) if length == 1 else past
    ways = (model.next_logits, past), (ib.compile(model.next_logits), moving)
    return [functools.partial(call, step, model.new_cache(batch, past + length), slot) for step, slot in ways]


def peer_call(model: Any, batch: int, length: int) -> Callable[[], object]:
    import torch

    tokens = torch.full((batch, max(length, CONTEXT)), 7, device=model.device)
    if length > 1:
        return lambda: model(tokens[:, :length], logits_to_keep=1)
    cache = model(tokens, logits_to_keep=1).past_key_values

    def decode() -> None:
        model(tokens[:, :1], past_key_values=cache)
        cache.crop(-1)

    return decode


def speed(device: str) -> None:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    model = GPT2(seeded_weights(device), 12)
    peer = transformers.GPT2LMHeadModel(transformers.GPT2Config()).to(device).eval()
    libraries = [isobit_library(device)] * 2 + [torch_libraries(device)[0]]
    print("| batch × tokens | isobit ms | with compile | PyTorch | vs. PyTorch | with compile |\n" + "|---" * 6 + "|")
    for batch, length in [(1, 1024), (1, 128), (8, 128), (1, 1), (32, 1)]:
        calls = [*own_calls(model, batch, length), peer_call(peer, batch, length)]
        for call in calls:
            call()
        eager, compiled, theirs = median_seconds(
            list(zip(calls, libraries, strict=True)), 2 if device == "cpu" else 10, 3
        )
        times = " | ".join(f"{seconds * 1e3:.3g}" for seconds in (eager, compiled, theirs))
        print(f"| {batch} × {length} | {times} | {theirs / eager:.2f} | {theirs / compiled:.2f} |", flush=True)


def print_digests(model: GPT2) -> None:
    for name, way in WAYS.items():
        print(ib.digest(prompt_logits(model, PROMPT, **way))[:16], model.device, model.ordering, name, flush=True)


def digests(device: str) -> None:
    print_digests(GPT2(seeded_weights(device), 12))
    print_digests(GPT2(seeded_weights(device), 12, "hopper"))


def real(device: str) -> None:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    name = "openai-community/gpt2"
    model = GPT2(ib.load(find_files(name)[1], device=device), 12)
    peer = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    exact = transformers.GPT2LMHeadModel.from_pretrained(name).double().eval()
    greedy = PROMPT + [token for token, _ in generate(model, PROMPT, 200)]
    theirs = peer.generate(torch.tensor([PROMPT]), max_new_tokens=200, do_sample=False)[0].tolist()
    print(f"The same greedy text: {greedy == theirs}")
    licence = transformers.AutoTokenizer.from_pretrained(name)((Path(__file__).parents[1] / "LICENSE").read_text())
    for title, tokens in {"the prompt": PROMPT, "the licence": licence["input_ids"], "the greedy text": greedy}.items():
        own = np.asarray(prompt_logits(model, tokens))
        single, double = (each(torch.tensor([tokens])).logits[0].numpy() for each in (peer, exact))
        print(f"{title}, {len(tokens)} tokens: {abs(own - single).max():.2g} from transformers;", end=" ")
        print(
            f"from float64, isobit is {abs(own - double).max():.2g} and transformers {abs(single - double).max():.2g}"
        )
    print_digests(model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["speed", "digests", "real"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    {"speed": speed, "digests": digests, "real": real}[options.task](options.device)

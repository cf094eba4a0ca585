"""Times causal attention, its backward pass and decoding, beside the fastest of PyTorch's back ends."""

import argparse
import contextlib
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from libraries import isobit_library, torch_libraries
from timing import median_seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import isobit as ib

BACKENDS = (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    dtype: torch.dtype = torch.bfloat16
    ordering: str = "hopper"


SIZES = [
    (1, 32, 32, 8192, 8192, 128),
    (4, 32, 32, 2048, 2048, 64),
    (2, 32, 8, 2048, 2048, 64),
    (2, 32, 8, 3000, 3000, 128),
    (1, 16, 8, 4096, 4096, 256),
]
DECODING = [(1, 32, 8, 1, 8192, 128), (32, 32, 8, 1, 2048, 128)]
CASES = {
    "cuda": [
        *(Case(*sizes) for sizes in SIZES),
        Case(8, 12, 12, 1024, 1024, 64, torch.float32, "tree"),
        *(Case(*sizes, torch.bfloat16, ordering) for sizes in DECODING for ordering in ("hopper", "tree")),
    ],
    "cpu": [
        Case(*sizes, torch.float32, "tree")
        for sizes in [(1, 12, 12, 1024, 1024, 64), (16, 12, 12, 256, 256, 64), (1, 32, 8, 2048, 2048, 128), *DECODING]
    ],
}


def race(device: str, own: Callable[[], Any], peers: list[Callable[[], Any]], calls: int) -> tuple[float, float]:
    """The seconds of isobit, and those of the fastest peer."""
    contenders = [
        (lambda: ib.eval(*own()), isobit_library(device)),
        *((each, torch_libraries(device)[0]) for each in peers),
    ]
    own_time, *others = median_seconds(contenders, calls, rounds=5)
    return own_time, min(others)


def measure(device: str, case: Case) -> dict[str, tuple[float, float]]:
    def operand(heads: int, positions: int) -> torch.Tensor:
        return torch.randn(case.batch, heads, positions, case.size, dtype=case.dtype, device=device)

    q, gradient = (operand(case.heads, case.queries) for _ in range(2))
    k, v = (operand(case.key_heads, case.keys) for _ in range(2))
    qkv, leaves = (
        [ib.asarray(ib.from_dlpack(x), copy=True) for x in (q, k, v)],
        [x.clone().requires_grad_() for x in (q, k, v)],
    )
    options: dict[str, Any] = {"causal": True, "ordering": case.ordering}

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=case.queries > 1, enable_gqa=True)

    def on(backend: SDPBackend, *operands: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return attend(*operands)

    results = {}
    for backend in BACKENDS:
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            results[backend] = on(backend, *leaves)
    # Choosing a back end takes about as long as decoding does, so PyTorch's own choice takes part too.
    peers: list[Callable[[], Any]] = [partial(attend, q, k, v), *(partial(on, backend, q, k, v) for backend in results)]
    calls = (200 if case.queries == 1 else 10) // (1 if device == "cuda" else 5)
    times = {"forward": race(device, lambda: [ib.nn.attention(*qkv, **options)], peers, calls)}
    if case.queries > 1:
        own = [
            ib.asarray(ib.from_dlpack(gradient), copy=True),
            *qkv,
            *ib.nn.attention(*qkv, return_lse=True, **options),
        ]
        peers = [partial(torch.autograd.grad, y, leaves, gradient, retain_graph=True) for y in results.values()]
        times["backward"] = race(device, lambda: ib.nn.attention_backward(*own, **options)[:3], peers, calls)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=CASES)
    device = parser.parse_args().device
    print(f"{ib.Device(device).description}; PyTorch {torch.__version__}\n")
    print("| Batch × heads (of keys) × queries × keys × size | Order | Pass | isobit µs | PyTorch µs | Speed |")
    print("|---" * 6 + "|")
    with ib.options(jit="always"):
        for case in CASES[device]:
            shape = "{} × {} ({}) × {} × {} × {}".format(*case)
            order = f"`{case.ordering}`, {str(case.dtype).removeprefix('torch.')}"
            for name, (own, peer) in measure(device, case).items():
                print(
                    f"| {shape} | {order} | {name} | {own * 1e6:.0f} | {peer * 1e6:.0f} | {peer / own:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

"""Times the products of language models on an NVIDIA GPU, beside PyTorch's, which are cuBLAS's."""

import argparse
import itertools
import statistics
from collections.abc import Callable
from typing import Any

import torch
from libraries import isobit_library, torch_libraries
from timing import median_seconds

import isobit as ib

# The width, the width of all the query heads, that of the key heads, the MLP's width, and the vocabulary.
MODELS = {
    "SmolLM2-135M": (576, 576, 192, 1536, 49152),
    "Qwen2.5-0.5B": (896, 896, 128, 4864, 151936),
    "Gemma-2-2B": (2304, 2048, 1024, 9216, 256000),
    "Llama-3-8B": (4096, 4096, 1024, 14336, 128256),
}
ROWS = (1, 4, 16, 64, 256, 1024, 4096, 16384)
# A model reads each weight once in a pass, so the calls take turns among enough weights to overflow the cache.
WEIGHT_BYTES = 200 << 20
MOST_WEIGHTS = 32
OWN, PEER = isobit_library("cuda"), torch_libraries("cuda")[0]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def race(own: Callable[[], ib.Array], peer: Callable[[], Any], operations: int) -> list[float]:
    def launch() -> None:
        ib.eval(own())

    calls = max(3, min(200, int(5e12 / operations)))
    return median_seconds([(launch, OWN), (peer, PEER)], calls, rounds=3, pause=0)


def time_layer(rows: int, depth: int, columns: int, ordering: str = "hopper", **dtype: torch.dtype) -> list[float]:
    """The seconds that isobit and PyTorch take for x @ w.T."""
    x, w = normal(rows, depth, **dtype), normal(columns, depth, **dtype)
    weights = [w.clone().T for _ in range(min(-(-WEIGHT_BYTES // w.nbytes), MOST_WEIGHTS))]
    own_x, own_weights = ib.from_dlpack(x), itertools.cycle([ib.from_dlpack(each) for each in weights])
    peer_weights = itertools.cycle(weights)
    return race(
        lambda: ib.matmul(own_x, next(own_weights), ordering=ordering),
        lambda: x @ next(peer_weights),
        2 * max(rows, 128) * depth * columns,
    )


def time_gradient(rows: int, depth: int, columns: int) -> list[float]:
    """The same for dy.T @ x, whose operands both lie with k as their first axis."""
    dy, x = normal(depth, rows).T, normal(depth, columns)
    own_dy, own_x = ib.from_dlpack(dy), ib.from_dlpack(x)
    return race(lambda: ib.matmul(own_dy, own_x, ordering="hopper"), lambda: dy @ x, 2 * rows * depth * columns)


def time_experts(rows: int, depth: int, columns: int, experts: int, is_gradient: bool = False) -> list[float]:
    """The same for groups of random sizes. PyTorch needs each to be a multiple of 8 rows."""
    sizes = 8 * torch.bincount(torch.randint(experts, (rows // 8,), device="cuda"), minlength=experts)
    offsets = sizes.cumsum(0).int()
    a, b = normal(rows, depth), normal(rows, columns) if is_gradient else normal(experts, columns, depth).mT
    a = a.T if is_gradient else a
    own = [ib.from_dlpack(each) for each in (a, b, offsets)]
    return race(
        lambda: ib.grouped_matmul(*own, ordering="hopper"),
        lambda: torch._grouped_mm(a, b, offsets),
        2 * rows * depth * columns,
    )


def report_products() -> None:
    def report(name: str, sizes: tuple[int, int, int], times: list[float]) -> None:
        own, peer = times
        shape = " × ".join(map(str, sizes))
        print(f"| {name} | {shape} | {own * 1e6:.0f} | {peer * 1e6:.0f} | {peer / own:.2f} |", flush=True)

    print("| Product | rows × depth × columns | isobit µs | PyTorch µs | Speed |\n|---|---|---|---|---|")
    square = (4096, 4096, 4096)
    for sizes in (square, (8192, 4096, 14336), (8192, 2048, 2048), (512, 4096, 4096), (4099, 896, 4864)):
        report("`hopper`", sizes, time_layer(*sizes))
    sizes = (2048, 16384, 512)
    report("`hopper`, a weight's gradient", sizes, time_gradient(*sizes))
    for ordering, rows, sides in itertools.product(("hopper", "tree"), (1, 32), ((4096, 14336), (14336, 4096))):
        report(f"`{ordering}`", (rows, *sides), time_layer(rows, *sides, ordering))
    for ordering, sizes in itertools.product(("tree", "ampere"), ((1, 4096, 4096), square)):
        report(f"`{ordering}`", sizes, time_layer(*sizes, ordering))
    report("float64", square, time_layer(*square, "tree", dtype=torch.float64))
    sizes = (65536, 2048, 768)
    report("`hopper`, 64 experts", sizes, time_experts(*sizes, 64))
    report("`hopper`, their weights' gradient", sizes, time_experts(*sizes, 64, is_gradient=True))


def report_models() -> None:
    print(f"| Model | depth × columns | {' | '.join(map(str, ROWS))} |\n|---|---|{'---|' * len(ROWS)}")
    speeds = []
    for model, (width, queries, keys, hidden, vocabulary) in MODELS.items():
        layers = (
            (width, queries),
            (width, keys),
            (queries, width),
            (width, hidden),
            (hidden, width),
            (width, vocabulary),
        )
        for depth, columns in dict.fromkeys(layers):
            line = [peer / own for own, peer in (time_layer(rows, depth, columns) for rows in ROWS)]
            print(f"| {model} | {depth} × {columns} | {' | '.join(f'{each:.2f}' for each in line)} |", flush=True)
            speeds += line
    print(f"\n{len(speeds)} products: geometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("products", "models"))
    table = parser.parse_args().table
    print(f"{ib.Device('cuda').description}; PyTorch {torch.__version__}\n")
    with ib.options(jit="always"):
        report_products() if table == "products" else report_models()


if __name__ == "__main__":
    main()

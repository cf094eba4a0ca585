"""Times an all-reduce of float32 on loopback: gloo's own, and the ordered one of isobit.torch."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

import isobit.torch


def seconds(x: torch.Tensor, is_ordered: bool) -> float:
    """Until the last rank has its result."""
    values = x.clone()
    with isobit.torch.mode() if is_ordered else contextlib.nullcontext():
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(values)
        taken = time.perf_counter() - start
    dist.all_reduce(longest := torch.tensor(taken), dist.ReduceOp.MAX)
    return float(longest)


def run(rank: int, ranks: int, store: Path, options: argparse.Namespace) -> None:
    # As torchrun does.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=ranks)
    for megabytes in options.megabytes:
        x = torch.randn(round(megabytes * 10**6 / 4))
        # The two take turns, so that a drift in the machine's speed touches both.
        rounds = [(seconds(x, False), seconds(x, True)) for _ in range(2 + options.rounds)]
        own, ordered = (1000 * statistics.median(each) for each in zip(*rounds[2:], strict=True))
        if rank == 0:
            print(f"| {ranks} | {megabytes:g} | {own:.2f} | {ordered:.2f} | {ordered / own:.2f} |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 4, 8])
    parser.add_argument("--megabytes", type=float, nargs="+", default=[100])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    print("| Ranks | MB | gloo, ms | ordered, ms | Ratio |\n|---|---|---|---|---|", flush=True)
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            arguments = ranks, Path(folder) / "store", options
            torch.multiprocessing.start_processes(run, arguments, ranks, start_method="fork")


if __name__ == "__main__":
    main()

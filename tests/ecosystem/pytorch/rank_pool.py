"""Processes that run a function as the ranks of a new group, on loopback. They are kept from one test to the next."""

import datetime
import multiprocessing
import os
import pickle
import tempfile
import traceback
from multiprocessing.connection import wait
from unittest import mock

# Ranks on the CPU are forked from one process, which imports these once.
IMPORTED_ONCE = [
    "isobit.torch",
    "pytest",
    "torch._inductor.compile_fx",
    "torch.distributed.checkpoint.state_dict",
    "transformers.models.llama.modeling_llama",
    "transformers.trainer",
]
PATIENCE_SECONDS = 200


class Failure(str):
    """A rank's traceback."""


def serve(connection):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    import torch
    import torch.distributed as dist

    import isobit.torch

    torch.set_num_threads(1)
    while True:
        try:
            function, args, backend, path, rank, ranks, seconds = connection.recv()
        except EOFError:
            return
        try:
            timeout = datetime.timedelta(seconds=seconds)
            dist.init_process_group(backend, f"file://{path}", timeout, ranks, rank)
            torch.compiler.reset()
            torch.manual_seed(0)
            with isobit.torch.mode():
                result = function(*args)
            # By value, where `send` would put tensors in shared memory.
            connection.send_bytes(pickle.dumps(result))
        except BaseException:
            connection.send_bytes(pickle.dumps(Failure(traceback.format_exc())))
            return
        connection.recv()
        dist.destroy_process_group()


class RankPool:
    def __init__(self, device):
        self.device = device
        # A process that has touched CUDA, as an import may, cannot be forked. So ranks on the CPU see no GPU.
        self._context = multiprocessing.get_context("forkserver" if device == "cpu" else "spawn")
        self._context.set_forkserver_preload(IMPORTED_ONCE)
        self._members = []

    def run(self, ranks, function, *args, backend="gloo"):
        """The results of `function(*args)` in the mode, by rank."""
        results = self.outcomes(ranks, function, *args, backend=backend, stops_early=True)
        failures = [f"rank {rank}: {each}" for rank, each in enumerate(results) if isinstance(each, Failure)]
        assert not failures, "\n".join(failures)
        return results

    def outcomes(self, ranks, function, *args, backend="gloo", seconds=PATIENCE_SECONDS, stops_early=False):
        """A rank that raises or dies gives a `Failure`."""
        while len(self._members) < ranks:
            ours, theirs = self._context.Pipe()
            process = self._context.Process(target=serve, args=(theirs,), daemon=True)
            with mock.patch.dict(os.environ, {"CUDA_VISIBLE_DEVICES": ""} if self.device == "cpu" else {}):
                process.start()
            theirs.close()
            self._members.append((process, ours))
        waiting = {connection: rank for rank, (_, connection) in enumerate(self._members[:ranks])}
        results = [None] * ranks
        with tempfile.TemporaryDirectory() as folder:
            for connection, rank in waiting.items():
                connection.send((function, args, backend, f"{folder}/store", rank, ranks, seconds))
            while waiting and not (stops_early and has_failure(results)):
                ready = wait(list(waiting), PATIENCE_SECONDS)
                for connection in ready or list(waiting):
                    results[waiting.pop(connection)] = received(connection) if ready else Failure("it hangs")
        if has_failure(results):
            self.close()
        for _, connection in self._members[:ranks]:
            connection.send("leave the group")
        return results

    def close(self):
        for process, connection in self._members:
            process.kill()
            process.join()
            connection.close()
        self._members = []


def has_failure(results):
    return any(isinstance(each, Failure) for each in results)


def received(connection):
    try:
        return pickle.loads(connection.recv_bytes())
    except (EOFError, ConnectionError):
        return Failure("it died")

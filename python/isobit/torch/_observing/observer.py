"""`record`: a dispatch mode that lets each op run as it would, and logs what went in and what came out."""

import contextlib
import hashlib
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..._diff.log import Op, Value
from .._tensors import has_own_dispatch
from .bits import dense_parts, is_dense, unobserved
from .log_writer import LogWriter, Pending
from .operands import Operands, may_compute
from .places import Places
from .storages import History, Storages
from .unobserved_derivatives import UnobservedDerivatives


@contextlib.contextmanager
def record(path: str | os.PathLike[str], *, max_slices: int = 2**22) -> Iterator[None]:
    """Logs fingerprints of this thread's ops, and those of `backward`, for `isobit diff` to compare.

    It works on plain PyTorch and inside `mode`. So that a row can be compared with a batch, the log also holds
    fingerprints of slices of the tensors, at 11 bytes each, until it has `max_slices` of them.
    """
    if not isinstance(max_slices, int) or max_slices < 0:
        raise ValueError(f"isobit.torch.record: max_slices is an int from 0 up, not {max_slices!r}")
    with Path(path).open("w", encoding="utf-8", newline="\n") as file:
        observer, exception = Observer(LogWriter(file, max_slices)), ""
        try:
            with observer:
                yield
        except BaseException as error:
            exception = type(error).__name__
            raise
        finally:
            observer.finish(exception)


class Observer(TorchDispatchMode):  # type: ignore[misc]
    # This makes isobit's compiled graphs run op by op.
    isobit_observes_ops = True
    supports_higher_order_operators = True

    def __init__(self, writer: LogWriter) -> None:
        super().__init__()
        self._writer = writer
        self._places = Places()
        self._storages = Storages()
        self._derivatives = UnobservedDerivatives()
        # A forked worker inherits the mode, and must leave the log alone. It is None once the log has ended.
        self._process: int | None = os.getpid()
        # Autograd has a thread for each GPU.
        self._lock = threading.RLock()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Else `torch.compile` would run its code eagerly, with other bits."""
        return True

    def finish(self, exception: str) -> None:
        if self._process == os.getpid():
            with self._lock, unobserved():
                self._process = None
                self._writer.finish(exception)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # Fake tensors have no values. PyTorch uses them to export a model.
        is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
        if is_fake or self._process != os.getpid() or not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        with self._lock:
            self._places.note_node()
            self._derivatives.hook_nodes()
        if any(map(has_own_dispatch, types)):
            # The subclass turns it into ops on ordinary tensors, which come back here.
            return NotImplemented
        if op is torch.ops.aten.resize_.default and math.prod(args[1]) > args[0].numel():
            with self._lock, unobserved():
                self._storages.note_write(args[0], History(unset=True))
        if not may_compute(op) or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            return op(*args, **kwargs)
        operands = Operands(op, args, kwargs)
        run = self._run_copy if operands.allocates() or operands.copied() is not None else self._run
        return run(operands, lambda: op(*args, **kwargs))

    def _run(self, operands: Operands, call: Callable[[], Any]) -> Any:
        pending: list[Pending] = []
        with self._lock, unobserved():
            inputs = self._inputs(operands, pending)
            generators = operands.generators()
            states = list(map(_state, generators))
        returned = call()
        with self._lock, unobserved():
            # Attention counts as random even without dropout, so only a generator that moved is logged.
            drawn = " ".join(old for old, each in zip(states, generators, strict=True) if old != _state(each))
            self._derivatives.note(operands, returned)
            results = operands.results(returned)
            for name in operands.workspace(results):
                self._storages.note_write(results.pop(name), History(is_workspace=True))
            unset = {name for name in results if name in inputs and inputs[name].unset}
            self._log(operands, inputs, results, unset, drawn, pending)
        return returned

    def _run_copy(self, operands: Operands, call: Callable[[], Any]) -> Any:
        """Allocations and copies compute nothing, and differ between devices, so of them only a cast is logged."""
        source, result = operands.copied(), call()
        with self._lock, unobserved():
            if source is None:
                self._storages.note_write(result, History(unset=True))
            elif source.dtype == result.dtype:
                self._storages.note_write(result, self._storages.history(source))
            else:
                pending: list[Pending] = []
                results = operands.results(result)
                is_in_flight = operands.arguments.get("non_blocking") and result.is_cpu and not source.is_cpu
                unset = set(results) if is_in_flight or self._storages.history(source).unset else set()
                self._log(operands, self._inputs(operands, pending), results, unset, "", pending)
        return result

    def _inputs(self, operands: Operands, pending: list[Pending]) -> dict[str, Value]:
        inputs: dict[str, Value] = {}
        for name, tensor in operands.read.items():
            inputs |= self._values(operands, name, tensor, self._storages.history(tensor), pending)
        return inputs

    def _log(
        self,
        operands: Operands,
        inputs: dict[str, Value],
        results: dict[str, torch.Tensor],
        unset: set[str],
        generator: str,
        pending: list[Pending],
    ) -> None:
        values: dict[str, Value] = {}
        for name, tensor in results.items():
            values |= self._values(operands, name, tensor, History(unset=name in unset), pending)
        if not pending:
            return
        number, place = self._writer.count + 1, self._places.here()
        for name, tensor in results.items():
            self._storages.note_write(tensor, History(number, name in unset))
        device = next((slices.device.type for _, slices in pending if not slices.is_cpu), "cpu")
        op = Op(number, str(operands.op), device, place, operands.scalars, inputs, values, generator)
        self._writer.add(op, pending)

    def _values(
        self, operands: Operands, name: str, x: torch.Tensor, history: History, pending: list[Pending]
    ) -> dict[str, Value]:
        """Starts on the tensor's fingerprint, or on those of its parts, and adds them to `pending`."""
        if history.is_workspace or x.is_meta or has_own_dispatch(type(x)):
            return {}
        weight, values = self._places.weight_name(x), {}
        parts = {name: x} if is_dense(x) else {f"{name}.{part}": each for part, each in dense_parts(x).items()}
        for part, tensor in parts.items():
            # Weights, and the lists that optimizers work on, have no batch in them.
            value, slices = self._writer.value(tensor, with_slices=not weight and not operands.is_on_lists())
            value.origin, value.unset, value.weight = history.origin, history.unset, weight
            pending.append((value, slices))
            values[part] = value
        return values


def _state(generator: torch.Generator) -> str:
    return f"{generator.device.type}:{hashlib.sha256(generator.get_state().numpy()).hexdigest()[:16]}"

"""Records a call on tensors as a *program*: launches that C++ repeats for each call with the same geometry."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

import isobit as ib

from ... import _core
from ..._core import Array, _BoundProgram, _Program
from ..._numbers import Numbers
from .._nested import map_leaves
from .._settings import UnsupportedOpError
from .._tensors import DIRECT, Geometry, Span, is_misaligned, on_current_stream, to_device, to_dtype
from .contents import Value
from .recorder import Recorder, draw_seed
from .results import Results, built

# A program or None, and the positions of the numbers for whose values alone that answer holds.
Recorded = tuple[_BoundProgram | None, set[int]]
# Takes a recorder, and the call's arguments and keyword arguments with a Value for each tensor.
Function = Callable[[Recorder, Any, dict[str, Any]], Any]

_KEYS = torch.DispatchKey
# The ops that a dispatch mode calls skip these keys, such as autograd's.
_ABOVE_MODES = torch._C._dispatch_keyset_full() - torch._C._dispatch_keyset_full_after(_KEYS.Python)
_ABOVE_MODES = _ABOVE_MODES.remove(_KEYS.Python).remove(_KEYS.PythonTLSSnapshot)


class Recording:
    """One call, with its distinct tensors and its numbers as a `_ProgramTable` lists them."""

    def __init__(
        self,
        tensors: list[torch.Tensor],
        numbers: list[Any],
        device: torch.device,
        ordering: str,
        keeps_offsets: bool = False,
    ) -> None:
        self._tensors = tensors
        self._given = numbers
        self._device = device
        self._ordering = ordering
        self._keeps_offsets = keeps_offsets
        # The positions of the tensors that the program has buffers for, and of those that it writes.
        self._inputs = [i for i, tensor in enumerate(tensors) if tensor.device == device]
        self._written: set[int] = set()
        self._fixed = set(range(len(numbers)))

    def bind(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        name: str,
        *,
        may_vary: Callable[[int | str], bool] = lambda _: False,
        is_long: bool = False,
        counts_writes: bool = False,
    ) -> Recorded:
        """`may_vary` tells, by an argument's position or name, whether its numbers may reach the function as `Varying`.

        With `counts_writes`, a run raises the `_version` of each tensor that it writes.
        """
        try:
            with _disable_current_modes(), torch._C._ExcludeDispatchKeyGuard(_ABOVE_MODES):
                program = self._compiled(
                    functools.partial(self._record, function, args, kwargs, may_vary), name, is_long
                )
        except (UnsupportedOpError, TypeError):
            # It waits for a value, or has an op for PyTorch. Op by op, that works or raises a clear error.
            return None, self._fixed
        return self._bound(program, counts_writes), self._fixed | self._numbers.fixed(program.numbers_read)

    def _compiled(self, record: Callable[..., Any], name: str, is_long: bool) -> _Program:
        self._place = to_device(self._device)
        self._spans = [Span.around(self._tensors[i], self._keeps_offsets) for i in self._inputs]
        inputs = [_buffer_of(self._tensors[i], span) for i, span in zip(self._inputs, self._spans, strict=True)]
        with on_current_stream(self._device):
            while True:
                program = _Program(record, inputs, self._place, name, is_long)
                if program.compile():
                    return program

    def _record(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        may_vary: Callable[[int | str], bool],
        buffers: list[Array],
    ) -> tuple[list[Array], list[Any]]:
        self._numbers = Numbers([*self._given, *self._tensors])
        storages = {i: _storage(x, span) for i, x, span in zip(self._inputs, buffers, self._spans, strict=True)}
        values = [
            Value(Geometry.of_input(tensor, self._keeps_offsets), flat=storages[i])
            if i in storages
            else self._host_number(i)
            for i, tensor in enumerate(self._tensors)
        ]
        by_id, positions = dict(zip(map(id, self._tensors), values, strict=True)), iter(range(len(self._given)))

        def stand_in(argument: int | str, x: Any) -> Any:
            if type(x) not in (int, float, torch.Generator):
                return by_id.get(id(x), x)
            position = next(positions)
            if type(x) is not torch.Generator and not may_vary(argument):
                return x
            self._fixed.discard(position)
            return x if type(x) is torch.Generator else self._numbers.given(position)

        own_args = [map_leaves(functools.partial(stand_in, i), x) for i, x in enumerate(args)]
        own_kwargs = {key: map_leaves(functools.partial(stand_in, key), x) for key, x in kwargs.items()}
        given = function(Recorder(self._place, self._ordering, self._draw_key), own_args, own_kwargs)

        arrays, self._allocations, self._build = Results.of(given, values)
        self._written = {i for i, each in enumerate(values) if each.contents.is_written}
        if any(i not in storages or is_misaligned(self._tensors[i]) for i in self._written):
            raise UnsupportedOpError("a program writes only aligned tensors on its own device")
        writes = [(at, *values[i].new_values()) for at, i in enumerate(self._inputs) if i in self._written]
        return arrays, writes

    def _host_number(self, i: int) -> Value:
        """PyTorch lets a tensor with no axes stay on the CPU, and passes it to a GPU's kernel as a number."""
        tensor, position = self._tensors[i], len(self._given) + i
        if not tensor.is_cpu or tensor.ndim > 0 or tensor.is_complex():
            raise UnsupportedOpError("a program's tensors are on one device")
        number = self._numbers.fetched(lambda given: _item(given[position]), 0)
        values = ib.full(1, number, dtype=to_dtype(tensor.dtype), device=self._place)
        return Value(Geometry((), (), 0, tensor.dtype), flat=values)

    def _draw_key(self, generator: torch.Generator | None) -> Array:
        positions = [i for i, each in enumerate(self._given) if type(each) is torch.Generator]
        if generator is not None and not positions:
            raise UnsupportedOpError("a program draws only from the default generator, or from one that it is given")
        del positions[0 if generator is None else 1 :]
        seed = self._numbers.fetched(lambda given: draw_seed(given[positions[0]] if positions else None), 0)
        return ib.full((), seed, dtype=ib.uint64, device=self._place)

    def _bound(self, program: _Program, counts_writes: bool) -> _BoundProgram:
        inputs = []
        for i, span in zip(self._inputs, self._spans, strict=True):
            tensor = self._tensors[i]
            lead_bytes = span.lead_bytes + (tensor.data_ptr() - span.lead_bytes) % _Program.alignment
            inputs.append((i, lead_bytes, Geometry.of_input(tensor, False).end() * tensor.itemsize, i in self._written))
        allocations: list[Any] = [(each.shape, each.strides, each.dtype) for each in self._allocations]
        if program.workspace_bytes:
            allocations.append(((program.workspace_bytes,), (1,), torch.uint8))
        numbers, build = self._numbers, self._build
        if counts_writes and self._written:
            build = functools.partial(_after_writes, sorted(self._written), build)
        is_gpu = self._device.type == "cuda"
        return _core._BoundProgram(
            program,
            self._place,
            inputs,
            _gpu_allocator(self._device.index) if is_gpu else DIRECT._empty_strided_cpu,
            allocations,
            functools.partial(torch._C._cuda_getCurrentRawStream, self._device.index) if is_gpu else None,
            None if numbers.are_all_given else lambda given, tensors: numbers.evaluate(given + tensors),
            build,
        )


def _buffer_of(tensor: torch.Tensor, span: Span) -> tuple[int, ib.DType, int]:
    if span.size and not tensor.data_ptr():
        raise UnsupportedOpError("the tensor has no memory")
    skipped_bytes = (tensor.data_ptr() - span.lead_bytes) % _Program.alignment
    if is_misaligned(tensor):
        return span.size * tensor.itemsize, ib.uint8, skipped_bytes
    return span.size, span.dtype, skipped_bytes


def _storage(buffer: Array, span: Span) -> Array:
    """That of a misaligned tensor is copied by each run."""
    return buffer if buffer.dtype == span.dtype else buffer.view(span.dtype)


def _item(tensor: torch.Tensor) -> Any:
    with torch._C._DisableTorchDispatch():
        return tensor.item()


def _after_writes(written: list[int], build: Any, tensors: list[torch.Tensor]) -> Any:
    torch.autograd.graph.increment_version([tensors[i] for i in written])
    return built(build, tensors)


def _gpu_allocator(index: int) -> Callable[..., torch.Tensor]:
    """Like the CPU's, it skips the dispatcher. PyTorch's own allocates on the current GPU."""
    if torch.cuda.device_count() == 1:
        return DIRECT._empty_strided_cuda  # type: ignore[no-any-return]

    def allocate(*geometry: Any) -> torch.Tensor:
        with torch.cuda._DeviceGuard(index):
            return DIRECT._empty_strided_cuda(*geometry)

    return allocate

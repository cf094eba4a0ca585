"""Runs an ATen graph: it is recorded whole, so that its ops fuse, and its launches are replayed."""

import functools
import threading
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

import isobit as ib

from ... import _core
from ..._core import Array
from .._execution.contents import contents_of, meta_tensor
from .._execution.program import Results, draw_seeds, input_geometry, input_reader, input_signature
from .._execution.recorder import Recorder
from .._lowerings.checks import explaining_checks
from .._mode import current_settings
from .._settings import UnsupportedOpError
from .._tensors import on_current_stream, to_device, with_index

# Each trace keeps its temporaries, and a graph with dynamic shapes needs one for each shape.
_MOST_TRACES = 16


def is_draw(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


class Graph:
    """An ATen graph, which is called in the mode, with one list."""

    def __init__(self, graph: GraphModule) -> None:
        self._boxed_call = True
        self.module = graph
        nodes = graph.graph.nodes
        ops = [node.target for node in nodes if isinstance(node.target, torch._ops.OpOverload)]
        self.most_seeds = sum(map(is_draw, nodes))
        self.keeps_offsets = any("as_strided" in op.name() for op in ops)
        self.constants = {node.target: getattr(graph, node.target) for node in nodes if node.op == "get_attr"}
        self.device = _only_device(graph)
        self._traces: dict[Hashable, _Replay | None] = {}
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        ordering = current_settings().ordering
        with torch.no_grad(), torch._C._DisableAutocast():
            if self.device is not None:
                with _disable_current_modes(), on_current_stream(self.device), explaining_checks():
                    if replay := self._replay_for(arguments, ordering):
                        return replay.run(arguments)
            return self.module(*arguments)

    def _replay_for(self, arguments: list[Any], ordering: str) -> "_Replay | None":
        signatures = (input_signature(x, self.keeps_offsets) if isinstance(x, torch.Tensor) else x for x in arguments)
        key = (ordering, *signatures)
        with self._lock:
            if key not in self._traces:
                try:
                    self._traces[key] = _Replay(self, arguments, ordering)
                except (UnsupportedOpError, TypeError):
                    # It waits for a value, or has an op for PyTorch. Op by op, that works or raises a clear error.
                    self._traces[key] = None
                for oldest in list(self._traces)[:-_MOST_TRACES]:
                    del self._traces[oldest]
            return self._traces[key]


def _only_device(graph: GraphModule) -> torch.device | None:
    """Of all that the graph makes. Inputs may also be numbers on the CPU."""
    devices = set()
    for node in graph.graph.nodes:
        value = node.meta.get("val")
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, torch.Tensor) and (node.op == "call_function" or each.ndim > 0):
                devices.add(with_index(each.device))
    return devices.pop() if len(devices) == 1 else None


class _OnMetaTensors(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: GraphModule, constants: dict[str, torch.Tensor]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._constants = constants

    def get_attr(self, target: str, args: Any, kwargs: Any) -> torch.Tensor:
        return self._constants[target]


class _Replay:
    """A graph's launches, for arguments of one geometry."""

    _results: Results

    def __init__(self, graph: Graph, arguments: list[Any], ordering: str) -> None:
        if not all(isinstance(each, torch.Tensor) for each in graph.constants.values()):
            raise UnsupportedOpError("isobit traces no graph with others inside it")
        self._graph = graph
        self._device = to_device(graph.device)
        self._seed_count = 0
        tensors = self._tensors(arguments)
        self._geometries = [input_geometry(tensor, graph.keeps_offsets) for tensor in tensors]
        self._readers = [input_reader(tensor, self._device, graph.keeps_offsets) for tensor in tensors]
        seeds = ib.asarray([0] * graph.most_seeds, dtype=ib.uint64, device=self._device)
        record = functools.partial(self._record, arguments, ordering)
        self._trace = _core._Trace(record, [*self._arrays(tensors), seeds], checks_first=True)

    def run(self, arguments: list[Any]) -> Any:
        tensors = self._tensors(arguments)
        arrays = self._arrays(tensors)
        allocated, places = self._results.allocate(self._graph.device)
        # Copying them to a GPU waits for it, so that comes last.
        seeds = draw_seeds(self._seed_count, None, self._device)
        if self._seed_count < self._graph.most_seeds:
            seeds = ib.concat(
                [seeds, ib.zeros(self._graph.most_seeds - seeds.size, dtype=ib.uint64, device=seeds.device)]
            )
        self._trace.replay_into([*arrays, seeds], places)
        return self._results.as_tensors(tensors, allocated)

    def _tensors(self, arguments: list[Any]) -> list[torch.Tensor]:
        return [*(x for x in arguments if isinstance(x, torch.Tensor)), *self._graph.constants.values()]

    def _arrays(self, tensors: list[torch.Tensor]) -> list[Array]:
        return [read(tensor) for read, tensor in zip(self._readers, tensors, strict=True)]

    def _record(self, arguments: list[Any], ordering: str, arrays: list[Array]) -> list[Array]:
        *spans, seeds = arrays

        def draw_key(generator: torch.Generator | None) -> Array:
            if generator is not None or self._seed_count == seeds.size:
                raise UnsupportedOpError("a replay draws only from the default generator")
            self._seed_count += 1
            return seeds[self._seed_count - 1]

        meta_tensors = list(map(meta_tensor, self._geometries, spans))
        unused = iter(meta_tensors)
        meta_arguments = [next(unused) if isinstance(x, torch.Tensor) else x for x in arguments]
        with Recorder(self._device, ordering, draw_key):
            given = _OnMetaTensors(self._graph.module, dict(zip(self._graph.constants, unused, strict=True))).run(
                *meta_arguments
            )
        if any(contents_of(each).is_written for each in meta_tensors):
            raise UnsupportedOpError("a replay writes no input")
        self._results = Results(given, meta_tensors)
        computed, self._results.arrays = self._results.arrays, []
        return computed

"""Runs an ATen graph: it is recorded whole, so that its ops fuse, and its launches are replayed."""

import copy
import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._core import _ProgramTable
from .._execution.contents import as_tensors, as_values
from .._execution.errors import translating_errors
from .._execution.programs import Recorded, Recording
from .._execution.recorder import Recorder
from .._execution.seeds import current_seeds, next_draw
from .._mode import current_settings
from .._tensors import with_index
from .saved_layouts import as_they_lie

# A graph with dynamic shapes has a program for each shape. None holds memory on the device but its list of launches.
_MOST_PROGRAMS = 128


def is_draw(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _is_sampling(node: Node) -> bool:
    return node.target is torch.ops.aten.multinomial.default and node.kwargs.get("generator") is None


def _with_seeds(module: GraphModule) -> GraphModule:
    """The graph as it runs inside `sequence_seeds`. Its first inputs are those of `next_draw`, for each draw."""
    graph = copy.deepcopy(module.graph)
    first = next(iter(graph.nodes))
    for node in list(filter(_is_sampling, graph.nodes)):
        with graph.inserting_before(first):
            seeds = [graph.placeholder(f"{node.name}_{name}") for name in ("table", "draws")]
        node.target = torch.ops.isobit.seeded_multinomial.default
        node.args, node.kwargs = (*seeds, *(*node.args, False)[:3]), {}
    return GraphModule(module, graph)


class Graph:
    """An ATen graph, which is called in the mode, with one list."""

    def __init__(self, graph: GraphModule) -> None:
        self._boxed_call = True
        self.module = graph
        nodes = graph.graph.nodes
        ops = {node.target for node in nodes if isinstance(node.target, torch._ops.OpOverload)}
        self.keeps_offsets = any("as_strided" in op.name() for op in ops)
        self._constants = {node.target: getattr(graph, node.target) for node in nodes if node.op == "get_attr"}
        # A program has no graph inside it, and gives no input another shape or storage.
        is_plain = all(isinstance(each, torch.Tensor) for each in self._constants.values())
        is_plain &= not any(torch.Tag.inplace_view in op.tags for op in ops)
        self._device = _only_device(graph) if is_plain else None
        self._draws = any(map(is_draw, nodes))
        self._sampling_devices = [with_index(node.meta["val"].device) for node in nodes if _is_sampling(node)]
        self._programs = _ProgramTable(_MOST_PROGRAMS)

    def __call__(self, arguments: list[Any]) -> Any:
        if self._sampling_devices and current_seeds() is not None:
            return self._seeded([*(x for device in self._sampling_devices for x in next_draw(device)), *arguments])
        results = NotImplemented
        if self._device is not None:
            places = [(x.storage_offset(), x.untyped_storage().nbytes()) for x in self._placed(arguments)]
            call = arguments, list(self._constants.values()), current_settings().ordering, places
            run = functools.partial(self._programs.run, self._record, None, call, None)
            results = translating_errors(run, can_repeat=not self._draws)
        if results is not NotImplemented:
            return results
        with torch.no_grad(), torch._C._DisableAutocast():
            return self.module(*arguments)

    @functools.cached_property
    def _seeded(self) -> "Graph":
        return Graph(_with_seeds(self.module))

    def _placed(self, arguments: list[Any]) -> list[torch.Tensor]:
        """The tensors whose places in their storages matter."""
        return [x for x in arguments if isinstance(x, torch.Tensor)] if self.keeps_offsets else []

    def _record(self, _: None, call: Any, __: None, tensors: list[torch.Tensor], numbers: list[Any]) -> Recorded:
        recording = Recording(tensors, numbers, self._device, call[2], self.keeps_offsets)
        return recording.bind(self._interpret, call[:2], {}, "compiled graph", is_long=True)

    def _interpret(self, recorder: Recorder, call: Any, _: Any) -> Any:
        arguments, constants = iter(call[0]), dict(zip(self._constants, call[1], strict=True))
        values: dict[Node, Any] = {}
        for node in self.module.graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                values[node] = next(arguments) if node.op == "placeholder" else constants[node.target]
                continue
            args = _looked_up(node.args, values)
            kwargs = dict(zip(node.kwargs, _looked_up(node.kwargs.values(), values), strict=True))
            if node.op == "output":
                return as_they_lie(node, values, args[0])
            if isinstance(node.target, torch._ops.OpOverload):
                values[node] = recorder.record_values(node.target, args, kwargs)
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            else:
                values[node] = as_values(recorder.call(node.target, *as_tensors(args, {}), **kwargs))
        return None


def _looked_up(arguments: Iterable[Any], values: dict[Node, Any]) -> list[Any]:
    return [
        values[x] if type(x) is Node else _looked_up(x, values) if isinstance(x, list | tuple) else x for x in arguments
    ]


def _only_device(graph: GraphModule) -> torch.device | None:
    """Of all that the graph makes. Inputs may also be numbers on the CPU."""
    devices = set()
    for node in graph.graph.nodes:
        value = node.meta.get("val")
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, torch.Tensor) and (node.op == "call_function" or each.ndim > 0):
                devices.add(with_index(each.device))
    return devices.pop() if len(devices) == 1 else None

"""Finds the module and source line of the op that is running.

It reads Python's stack, since hooks on modules would change what `torch.compile` traces.
"""

import functools
import os
import sys
import sysconfig
import threading
import weakref
from collections import OrderedDict
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from ..._diff.log import Place

_MODULE_CALL = Module._call_impl.__code__
_BACKWARD_CALL = torch.autograd.graph._engine_run_backward.__code__
_FRAMEWORKS = (f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[2]}{os.sep}")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
# Autograd does not say when a node is freed, so the oldest are forgotten.
_MOST_NODES = 2**17


def without_compile_wrappers(name: str) -> str:
    """A qualified name as it is without `torch.compile`."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


class _Node(NamedTuple):
    """The forward op of one of autograd's nodes."""

    place: Place
    age: int
    graph_task: int


class Places:
    def __init__(self) -> None:
        self._names = WeakIdKeyDictionary()
        # By id, since PyTorch refuses to swap a tensor that has a weak reference.
        self._owners: dict[int, tuple[weakref.ref[Module], str]] = {}
        # Each thread numbers its nodes from 0, and on a GPU another thread recomputes checkpoints.
        self._nodes: dict[int, OrderedDict[int, _Node]] = {}
        self._count = 0
        # The newest node is older than the log, so the first op must not be taken for its maker.
        unknown = _Node(Place(), 0, -1)
        self._nodes[threading.get_ident()] = OrderedDict({torch.autograd._get_sequence_nr() - 1: unknown})

    def note_node(self) -> None:
        """Keeps the place of the node that autograd has just made for the running op, if it made one."""
        nodes = self._nodes.setdefault(threading.get_ident(), OrderedDict())
        number = torch.autograd._get_sequence_nr() - 1
        if not nodes or number != next(reversed(nodes)):
            self._count += 1
            nodes[number] = _Node(self.here(), self._count, torch._C._current_graph_task_id())
            if len(nodes) > _MOST_NODES:
                nodes.popitem(last=False)

    def here(self) -> Place:
        place, node = self._from_stack(), torch._C._current_autograd_node()
        if node is None:
            return place
        if not place.module_type:
            place = self._of_node(node) or place
        return place._replace(backward=True)

    def weight_name(self, x: torch.Tensor) -> str:
        """The qualified name of a parameter or buffer, or of the one that `x` views. Any other tensor has ""."""
        for each in (x, x._base):
            if owner := self._owner(each):
                return f"{self._names[owner[0]]}.{owner[1]}".lstrip(".")
        return ""

    def _owner(self, x: torch.Tensor | None) -> tuple[Module, str] | None:
        if id(x) in self._owners:
            reference, name = self._owners[id(x)]
            module = reference()
            for tensors in () if module is None else (module._parameters, module._buffers):
                if name in tensors and tensors[name] is x:
                    return module, name
        return None

    def _of_node(self, node: torch.autograd.graph.Node) -> Place | None:
        if isinstance(node, torch._C._functions.AccumulateGrad):
            owner = self._owner(node.variable)
            return owner and Place(self._names[owner[0]], type(owner[0]).__name__)
        number, task = node._sequence_nr(), torch._C._current_graph_task_id()
        # A backward pass runs no node that it made itself.
        found = [each[number] for each in self._nodes.values() if number in each and each[number].graph_task != task]
        return max(found, key=lambda each: each.age).place if found else None

    def _from_stack(self) -> Place:
        modules, line, user_line = [], "", ""
        frame: FrameType | None = sys._getframe()
        # A GPU's backward pass has a thread of its own, so the CPU's ignores its caller too.
        while frame is not None and (code := frame.f_code) is not _BACKWARD_CALL:
            if code is _MODULE_CALL:
                modules.append(frame.f_locals["self"])
            elif not user_line and (author := author_of(code.co_filename)) and (author == "user" or not line):
                text = f"{code.co_filename}:{frame.f_lineno}"
                line, user_line = line or text, text if author == "user" else ""
            frame = frame.f_back
        if user_line == line:
            user_line = ""
        if not modules:
            return Place(line=line, user_line=user_line)
        if modules[-1] not in self._names:
            self._learn_names(modules[-1])
        module = next(each for each in modules if each in self._names)
        return Place(self._names[module], type(module).__name__, line, user_line)

    def _learn_names(self, root: Module) -> None:
        for name, module in reversed(list(root.named_modules())):
            self._names[module] = without_compile_wrappers(name)
            for attribute, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None:
                    self._owners[id(tensor)] = weakref.ref(module), attribute


@functools.lru_cache(maxsize=4096)
def author_of(file: str) -> str | None:
    """Whether a "library" or the "user" wrote a file. It is None for PyTorch, isobit and Python itself."""
    # The last two are code that PyTorch generates.
    if file.startswith((*_FRAMEWORKS, "<eval_with_key>")) or f"{os.sep}torchinductor_" in file:
        return None
    if {"site-packages", "dist-packages"} & set(Path(file).parts):
        return "library"
    return None if file.startswith(_STANDARD_LIBRARY) else "user"

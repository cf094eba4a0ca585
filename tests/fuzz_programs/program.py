"""What a program is made of. Each step has a number, and its value is the variable with that number."""

from dataclasses import dataclass, field, replace

import numpy as np

# Stands for the device that the program runs on.
DEVICE = object()


@dataclass(frozen=True)
class Ref:
    number: int


def walk(argument):
    if type(argument) in (tuple, list):
        for part in argument:
            yield from walk(part)
    else:
        yield argument


def mapped(function, argument):
    """Applies the function to what is not a tuple, a list or a dict."""
    kind = type(argument)
    if kind is dict:
        return {name: mapped(function, part) for name, part in argument.items()}
    return kind([mapped(function, part) for part in argument]) if kind in (tuple, list) else function(argument)


@dataclass(eq=False)
class Input:
    """A view that shows `value`. It lies in a larger array with the axes in `order`; each cut is a start and a step."""

    value: np.ndarray
    order: tuple | None = None
    cuts: tuple | None = None
    # On the CPU, the array is then over NumPy's memory.
    is_shared: bool = False
    operands = ()

    def key(self):
        return tuple(
            slice(start or None, None, step if step > 1 else None) if step > 0 else slice(-1 - start, None, step)
            for start, step in self.cuts
        )

    def stored(self):
        data = self.value
        if self.cuts:
            shape = [start + size * abs(step) for (start, step), size in zip(self.cuts, data.shape, strict=True)]
            data = np.full(shape, 85, data.dtype)
            data[self.key()] = self.value
        return np.array(data.transpose(self.order) if self.order else data, order="C")


@dataclass(eq=False)
class Call:
    """`name` is a function's, an array's attribute's, or "part" for one of the several results of a call."""

    name: str
    arguments: tuple
    keywords: dict
    value: np.ndarray | tuple | None = None
    # For a size that depends on the data, which `compile` refuses.
    waits: bool = False
    stream: int | None = None
    then_evaluates: tuple = ()
    operands: tuple = field(init=False)

    def __post_init__(self):
        self.operands = tuple([x.number for x in walk((*self.arguments, *self.keywords.values())) if type(x) is Ref])


@dataclass(eq=False)
class Program:
    """The outputs are read in their order, once the first `together` of them have been evaluated at once.

    Any other array is let go of after its last use, so that its buffer can be donated.
    """

    steps: dict
    outputs: tuple
    together: int = 0
    is_replayed: bool = False

    def pruned(self):
        """Without the steps that no output needs."""
        needed = set(self.outputs)
        for number in reversed(self.steps):
            if number in needed:
                needed.update(self.steps[number].operands)
        return replace(self, steps={number: step for number, step in self.steps.items() if number in needed})

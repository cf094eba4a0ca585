"""What happens when a call of a public function does not fit it.

`publish` puts each function behind an object that passes a call straight on. Only if the call fails does `recovery`
look at its arguments. It then repeats the call with arrays in the place of numbers, or says which argument is wrong.
"""

import functools
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from .._core import _construct_through_init, _public_function

# The other special methods are operators, which Python explains, or take any argument.
_CHECKED_SPECIALS = (
    "__init__",
    "__call__",
    "__contains__",
    "__round__",
    "__array__",
    "__array_namespace__",
    "__dlpack__",
)


def _is_function(value: object) -> bool:
    return isinstance(value, FunctionType) or type(value).__name__ in ("nb_func", "nb_method")


def public(target: Callable[..., Any], module: str, qualified_name: str) -> Any:
    function = _public_function(target)
    function.__module__, function.__qualname__ = module, qualified_name
    function.__name__ = qualified_name.rpartition(".")[2]
    # A bound function's `__doc__` starts with its signature, which `help` would then show twice.
    overloads = getattr(target, "__nb_signature__", None)
    function.__doc__ = overloads[0][1] if overloads else target.__doc__
    return function


def publish(modules: Iterable[ModuleType], classes: Iterable[type]) -> None:
    """Replaces the public functions of the modules, and the public methods of their bound classes and of `classes`."""
    functions: dict[object, Any] = {}
    bound_classes = set(classes)
    for module in modules:
        for name in getattr(module, "__all__", None) or [name for name in vars(module) if name[0] != "_"]:
            value = getattr(module, name)
            if _is_function(value):
                if value not in functions:
                    functions[value] = public(value, module.__name__, name)
                setattr(module, name, functions[value])
            elif type(value).__name__.startswith("nb_type"):
                bound_classes.add(value)
    for each in bound_classes:
        _publish_methods(each)


def _publish_methods(kind: type) -> None:
    named = functools.partial(public, module=kind.__module__)
    for name, method in list(vars(kind).items()):
        if type(method).__name__ == "nb_method" and (name[0] != "_" or name in _CHECKED_SPECIALS):
            setattr(kind, name, named(method, qualified_name=f"{kind.__name__}.{name}"))
    _construct_through_init(kind)

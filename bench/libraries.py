"""isobit and its peers behind one interface. A peer that is not installed, or lacks the device, is left out."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

import isobit as ib

Function = Callable[..., Any]


@dataclass(frozen=True)
class Library:
    name: str
    put: Callable[[np.ndarray], Any]
    # From a workload's function to one that takes arrays, launches the work and returns the result.
    bind: Callable[[Function], Function]
    wait: Callable[[Any], object]
    # Copies its second argument into its first.
    copy_into: Function | None = None
    has_bfloat16: bool = True
    # Stands in for `bind` where the shape of the result depends on the data.
    bind_dynamic: Callable[[Function], Function] | None = None


def namespace(module: Any, **elsewhere: Function) -> Any:
    """The module's functions, and those that it keeps elsewhere or lacks."""

    def shifted(x: Any) -> Any:
        return x - module.max(x, -1, keepdims=True)

    def softmax(x: Any) -> Any:
        e = module.exp(shifted(x))
        return e / module.sum(e, -1, keepdims=True)

    def log_softmax(x: Any) -> Any:
        y = shifted(x)
        return y - module.log(module.sum(module.exp(y), -1, keepdims=True))

    def rms_norm(x: Any, weight: Any) -> Any:
        wide = x.astype(np.float32)
        return (wide * (module.mean(wide * wide, -1, keepdims=True) + 1e-6) ** -0.5 * weight).astype(x.dtype)

    def scatter_add(table: Any, rows: Any, updates: Any) -> Any:
        if hasattr(table, "at"):
            return table.at[rows].add(updates)
        result = table.copy()
        module.add.at(result, rows, updates)
        return result

    lacking = {"sigmoid": lambda x: 1 / (1 + module.exp(-x)), "stable_sort": module.sort} | {
        f.__name__: f for f in (softmax, log_softmax, rms_norm, scatter_add)
    }
    return SimpleNamespace(**{**lacking, **vars(module), **elsewhere})


def isobit_library(device: str) -> Library:
    nn = {name: getattr(ib.nn, name) for name in ib.nn.__all__}
    xp = namespace(ib, cumsum=ib.cumulative_sum, concatenate=lambda arrays, axis: ib.concat(arrays, axis=axis), **nn)

    def bind(run: Function) -> Function:
        def launch(*arrays: ib.Array) -> ib.Array:
            result: ib.Array = run(xp, *arrays)
            ib.eval(result)
            return result

        return launch

    return Library("isobit", lambda x: ib.asarray(x, device=device), bind, lambda _: ib.synchronize())


def numpy_libraries(device: str) -> list[Library]:
    library = Library(
        "NumPy",
        np.array,
        lambda run: functools.partial(run, namespace(np, stable_sort=functools.partial(np.sort, stable=True))),
        lambda _: None,
        np.copyto,
        has_bfloat16=False,
    )
    return [library] if device == "cpu" else []


def torch_libraries(device: str) -> list[Library]:
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        return []

    xp = namespace(
        torch,
        astype=lambda x, dtype: x.to(dtype),
        permute_dims=torch.permute,
        gelu=torch.nn.functional.gelu,
        softmax=lambda x: torch.softmax(x, -1),
        log_softmax=lambda x: torch.log_softmax(x, -1),
        rms_norm=lambda x, weight: torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6),
        scatter_add=lambda table, rows, updates: table.scatter_add(0, rows[:, None].expand_as(updates), updates),
    )

    def put(x: np.ndarray) -> Any:
        return torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name)).to(device, copy=True)

    def wait(_: Any) -> None:
        if device == "cuda":
            torch.cuda.synchronize()

    def compiled(run: Function) -> Any:
        torch.compiler.reset()
        return torch.compile(lambda *arrays: run(xp, *arrays), dynamic=False)

    return [
        Library("PyTorch", put, lambda run: functools.partial(run, xp), wait, lambda to, x: to.copy_(x)),
        Library("torch.compile", put, compiled, wait),
    ]


def jax_libraries(device: str) -> list[Library]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if device == "cuda" and jax.default_backend() != "gpu":
        return []
    xp = namespace(
        jax.numpy,
        sigmoid=jax.nn.sigmoid,
        softmax=jax.nn.softmax,
        log_softmax=jax.nn.log_softmax,
        gelu=functools.partial(jax.nn.gelu, approximate=False),
    )
    return [
        Library(
            "JAX",
            lambda x: jax.device_put(x, jax.devices(device)[0]),
            lambda run: jax.jit(functools.partial(run, xp)),
            lambda result: result.block_until_ready(),
            bind_dynamic=lambda run: functools.partial(run, xp),
        )
    ]


def cupy_libraries(device: str) -> list[Library]:
    if device != "cuda":
        return []
    import cupy

    xp = namespace(cupy, astype=lambda x, dtype: x.astype(dtype), permute_dims=cupy.transpose)
    return [
        Library(
            "CuPy",
            cupy.asarray,
            lambda run: functools.partial(run, xp),
            lambda _: cupy.cuda.Device().synchronize(),
            cupy.copyto,
            has_bfloat16=False,
        )
    ]


def peers(device: str) -> list[Library]:
    found = []
    for load in (numpy_libraries, torch_libraries, jax_libraries, cupy_libraries) if device in ("cpu", "cuda") else ():
        try:
            found += load(device)
        except ImportError as error:
            print(f"({error.name} is not installed)")
    return found

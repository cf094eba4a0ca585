"""Sums over MPI ranks, with the bits of one process, however many ranks there are and however the data is cut.

Every rank of the communicator makes the call. Each gets the result on its own device, or all raise.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ._calls.complaints import about_kinds
from ._calls.signatures import signature_of
from ._core import Array, _Link
from ._dtypes import DTypeLike
from ._host import require_array

try:
    from mpi4py import MPI
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("isobit.mpi needs mpi4py; run pip install mpi4py", name=missing.name) from missing

__all__ = ["matmul", "mean", "sum"]

_Axes = int | Sequence[int] | None


def _on_every_rank(function: Callable[..., Array], comm: Any, **arguments: Any) -> Array:
    op = f"mpi.{function.__name__}"
    if comm is not None and not (isinstance(comm, MPI.Intracomm) and comm):
        raise TypeError(f"{op}: comm is an mpi4py intracommunicator, such as MPI.COMM_WORLD, and not {comm!r}")
    # On a copy, these messages and the program's cannot meet.
    own = (MPI.COMM_WORLD if comm is None else comm).Dup()
    link = _Link(own)
    try:
        return _call(link, function, arguments)
    except Exception as error:
        link.refuse_unless_used(str(error))
        raise
    finally:
        own.Free()


def _call(link: _Link, function: Callable[..., Array], arguments: dict[str, Any]) -> Array:
    """`_calls.publish` would word an error only after the other ranks were told of it, and might repeat the call."""
    op, signature = f"mpi.{function.__name__}", signature_of(function)
    for name, value in arguments.items():
        if signature.parameters[name].annotation is Array:
            require_array(op, value)
    method: Callable[..., Array] = getattr(link, function.__name__)
    try:
        return method(**arguments)
    except TypeError:
        if complaint := about_kinds(signature, arguments):
            raise TypeError(f"{op}: {complaint}") from None
        raise


def sum(
    x: Array, /, comm: Any = None, *, axis: _Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """The `sum` of the ranks' shards, as if they were joined in rank order along the first of the reduced axes."""
    return _on_every_rank(sum, comm, x=x, axis=axis, dtype=dtype, keepdims=keepdims)


def mean(
    x: Array, /, comm: Any = None, *, axis: _Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """The `mean` of the ranks' shards, as if they were joined in rank order along the first of the reduced axes."""
    return _on_every_rank(mean, comm, x=x, axis=axis, dtype=dtype, keepdims=keepdims)


def matmul(x1: Array, x2: Array, /, comm: Any = None, *, dtype: DTypeLike | None = None) -> Array:
    """The `matmul` of operands that are cut along K, in rank order and at multiples of 256."""
    return _on_every_rank(matmul, comm, x1=x1, x2=x2, dtype=dtype)

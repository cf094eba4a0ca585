"""Sums over MPI ranks, with the bits of one process, however many ranks there are and however the data is cut.

Every rank of the communicator makes the call. Each gets the result on its own device, or all raise.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ._core import Array, _Link
from ._dtypes import DTypeLike
from ._host import require_array

try:
    from mpi4py import MPI
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("isobit.mpi needs mpi4py; run pip install mpi4py", name=missing.name) from missing

__all__ = ["matmul", "mean", "sum"]

_Axes = int | Sequence[int] | None


def _on_every_rank(op: str, comm: Any, call: Callable[[_Link], Array]) -> Array:
    if comm is not None and not (isinstance(comm, MPI.Intracomm) and comm):
        raise TypeError(f"{op}: comm is an mpi4py intracommunicator, such as MPI.COMM_WORLD, and not {comm!r}")
    # On a copy, these messages and the program's cannot meet.
    own = (MPI.COMM_WORLD if comm is None else comm).Dup()
    link = _Link(own)
    try:
        return call(link)
    except Exception as error:
        link.refuse_unless_used(str(error))
        raise
    finally:
        own.Free()


def sum(
    x: Array, /, comm: Any = None, *, axis: _Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """The `sum` of the ranks' shards, as if they were joined in rank order along the first of the reduced axes."""
    return _on_every_rank("mpi.sum", comm, lambda link: link.sum(require_array("mpi.sum", x), axis, dtype, keepdims))


def mean(
    x: Array, /, comm: Any = None, *, axis: _Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """The `mean` of the ranks' shards, as if they were joined in rank order along the first of the reduced axes."""
    return _on_every_rank("mpi.mean", comm, lambda link: link.mean(require_array("mpi.mean", x), axis, dtype, keepdims))


def matmul(x1: Array, x2: Array, /, comm: Any = None, *, dtype: DTypeLike | None = None) -> Array:
    """The `matmul` of operands that are cut along K, in rank order and at multiples of 256."""
    op = "mpi.matmul"
    return _on_every_rank(op, comm, lambda link: link.matmul(require_array(op, x1), require_array(op, x2), dtype))

"""The moves that reach QR factors and the eigenvalues of general matrices."""

from support.hard_matrices import DTYPES

from .moves import move


def is_small_stack(x):
    return x.ndim > 1 and x.dtype in DTYPES and x.size <= 200


@move("linalg")
def qr(d, x):
    if not is_small_stack(d[x]) or max(d[x].shape) > 40:
        shape = d.pick([(40, 3), (2, 35), (34, 33)]) if d.chance(0.15) else (d.size(3), d.size(9), d.size(9))
        x = d.input(shape, d.dtype(DTYPES))
    d.call("linalg.qr", x, **d.some(0.6, mode=d.pick(["complete", "r"])))


@move("linalg")
def eig(d, x):
    if not is_small_stack(d[x]) or not d[x].shape[-1] == d[x].shape[-2] <= 6:
        side = d.size(5)
        x = d.input((d.size(2), side, side), d.dtype(DTYPES))
    d.call(d.pick(["linalg.eig", "linalg.eigvals"]), x)

"""A user's plain matmul loop, in a matrix unit's order."""

import isobit as ib
from isobit import tile


@ib.kernel
def tile_matmul(a, b, sizes, warps: ib.Static, layout=None, turned: ib.Static = False, ordering="hopper"):
    """With `turned`, both operands are given transposed."""
    rows, columns, step = sizes
    out = ib.empty((a.shape[1], len(b)) if turned else (len(a), b.shape[1]), dtype=ib.float32)
    for i, j in tile.programs(range(0, out.shape[0], rows), range(0, out.shape[1], columns), warps=warps):
        sums = tile.zeros((rows, columns), ib.float32, layout=layout)
        for k in range(0, len(a) if turned else len(b), step):
            if turned:
                left = tile.load(a, (k, i), (step, rows), clip=True).T
                right = tile.load(b, (j, k), (columns, step), clip=True).T
            else:
                left = tile.load(a, (i, k), (rows, step), clip=True)
                right = tile.load(b, (k, j), (step, columns), clip=True)
            sums = tile.dot(left, right, sums, ordering=ordering)
        tile.store(out, (i, j), sums, clip=True)
    return out

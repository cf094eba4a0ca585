"""A bfloat16 matmul on tensor cores, in tiles, with the bits of `isobit.matmul` on every device."""

import isobit as ib
from isobit import tile


@ib.kernel
def linear(
    x: ib.Array,
    w: ib.Array,
    ordering: str = "hopper",
    sizes: tuple[int, int, int] = (128, 256, 64),
    warps: ib.Static = 8,
) -> ib.Array:
    """x @ w.T. Programs go down bands of rows, so that those which run together share tiles in the cache."""
    height, width, step = sizes
    band = 8 * height
    out = ib.empty((len(x), len(w)), dtype=x.dtype)
    for top, column, within in tile.programs(
        range(0, len(x), band), range(0, len(w), width), range(0, min(band, len(x)), height), warps=warps
    ):
        row = top + within
        sums = tile.zeros((height, width), ib.float32)
        for k in range(0, x.shape[1], step):
            left = tile.load(x, (row, k), (height, step), clip=True)
            right = tile.load(w, (column, k), (width, step), clip=True)
            sums = tile.dot(left, right.T, sums, ordering=ordering)
        tile.store(out, (row, column), ib.astype(sums, x.dtype), clip=True)
    return out


def main() -> None:
    x, w = (ib.astype(ib.random.normal(ib.random.key(i), (300, 520)), ib.bfloat16) for i in range(2))
    for ordering in ("hopper", "ampere"):
        digest = ib.digest(linear(x, w, ordering))
        assert digest == ib.digest(ib.matmul(x, w.T, ordering=ordering))
        print(f"{ordering} on {x.device.name}: {digest[:16]}")


if __name__ == "__main__":
    main()

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from oracles.layouts import held, random_layout

from isobit import tile


def test_blocked_deals_registers_lanes_warps_and_registers_again():
    layout = tile.blocked((256, 128), (8, 1), (4, 16), (8, 1), (1, 0))
    assert layout.registers == [(1, 0), (2, 0), (4, 0), (0, 16), (0, 32), (0, 64)]
    assert layout.lanes == [(0, 1), (0, 2), (0, 4), (0, 8), (8, 0), (16, 0)]
    assert layout.warps == [(32, 0), (64, 0), (128, 0)]
    assert layout(9, 17, 2) == (73, 17)
    assert tile.blocked((4, 8), (1, 1), (4, 8), (1, 2), (0, 1)).warps == [(0, 0)]


def test_mfma():
    wide, narrow = tile.mfma((32, 32), (1, 1)), tile.mfma((16, 16), (1, 1), size=16)
    for r, t in itertools.product(range(16), range(64)):
        assert wide(r, t, 0) == (r % 4 + 4 * (t // 32) + 8 * (r // 4), t % 32)
        assert narrow(r % 4, t, 0) == (r % 4 + 4 * (t // 16), t % 16)
    assert tile.mfma((128, 64), (2, 2)).warps == [(0, 32), (32, 0)]


def test_mma():
    layout = tile.mma((32, 16), (2, 2))
    for r, t in itertools.product(range(4), range(32)):
        assert layout(r, t, 0) == (t // 4 + 8 * (r // 2), 2 * (t % 4) + r % 2)
    assert layout.warps == [(0, 8), (16, 0)]


@pytest.mark.parametrize("seed", range(20))
def test_the_laws_of_compose_and_invert(seed):
    rng = np.random.default_rng(seed)
    layout = random_layout(rng, (16, 32), 2, 32, swizzles=seed)
    identity = tile.Layout((16, 32), [[(1 << bit, 0) for bit in range(4)], [(0, 1 << bit) for bit in range(5)]])
    swizzle = tile.Layout((16, 32), [[(1 << bit, 1 << bit) for bit in range(4)], identity.inputs[1]])
    assert tile.compose(layout, tile.invert(layout)) == identity
    assert tile.compose(identity, layout) == layout
    assert tile.invert(swizzle) == swizzle
    rows, columns = np.moveaxis(held(layout), -1, 0)
    assert (held(tile.compose(swizzle, layout)) == np.stack([rows, rows ^ columns], -1)).all()


def test_pictures():
    layout = tile.blocked((2, 4), (1, 2), (16, 2), (1, 1))
    assert layout.picture() == "t0:0 t0:1 t1:0 t1:1\nt2:0 t2:1 t3:0 t3:1"
    assert [text.text for text in ElementTree.fromstring(layout._repr_svg_())][1::2] == layout.picture().split()
    assert eval(repr(layout), {"Layout": tile.Layout}) == layout
    assert "the first 64 rows" in tile.mfma((128, 128), (2, 2)).picture()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tile.Layout((3,), [[]]), "power of two"),
        (lambda: tile.Layout((4,), [[(4,)]]), "no coordinate"),
        (lambda: tile.Layout((2**31,), []), "limit"),
        (lambda: tile.blocked((64,), (1,), (16,), (1,)), "32 or 64"),
        (lambda: tile.blocked((64, 2), (1,), (32, 1), (1, 1)), "one count for each axis"),
        (lambda: tile.blocked((64, 2), (1, 1), (32, 1), (1, 1), (0, 0)), "each axis"),
        (lambda: tile.mfma((32, 32), (1, 1), 8), "16 or 32"),
        (lambda: tile.mma((32,), (1,)), "two axes"),
        (lambda: tile.invert(tile.Layout((4,), [[(1,)]])), r"no place holds \(2,\)"),
        (lambda: tile.compose(tile.mma((16, 8), (1, 1)), tile.mma((16, 8), (1, 1))), "outer takes"),
        (lambda: tile.TileMap(1024, 4, 48, 2), "whole warps"),
        (lambda: tile.TileMap(1024, 4, 96, 2), "whole warps"),
        (lambda: tile.TileMap(1024, 4, 32, 2, warp_size=64), "whole warps"),
        (lambda: tile.TileMap(1000, 4, 128, 2, exact=True), "not exact"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(("warp_major", "strides"), [(False, (4, 128, 512)), (True, (4, 256, 128))])
def test_a_tile_map_covers_its_row(warp_major, strides):
    row = tile.TileMap(1024, 4, 128, 2, warp_major)
    assert (row.strides, row.vec, row.exact, row.wide_ok, row.alignment) == (strides, 4, True, True, 16)
    places = list(itertools.product(range(32), range(4), range(2)))
    assert sorted(row.col_base(*place) for place in places) == list(range(0, 1021, 4))
    for lane, warp, load in places:
        assert row.layout()(4 * load, lane, warp) == (row.col_base(lane, warp, load),)


def test_a_tile_maps_defaults():
    assert [tile.TileMap(n, size, 32, 1).vec for n, size in ((1024, 2), (1022, 4), (253, 4), (8, 8))] == [8, 2, 1, 2]
    assert not tile.TileMap(1024, 4, 128, 2, exact=False).exact
    assert not tile.TileMap(1000, 4, 128, 2).exact
    odd = tile.TileMap(253, 4, 64, 1, vec=4)
    assert (odd.wide_ok, odd.alignment, odd.exact) == (False, 4, False)
    assert [tile.TileMap(16, 4, 1, 4).col_base(0, 0, load) for load in range(4)] == [0, 4, 8, 12]

"""Convolution and its gradients have the bits of products with stored windows, which are never stored."""

from typing import NamedTuple

import numpy as np
import pytest
from oracles import conv as model
from support.arrays import BFLOAT16, assert_same_bits, mixed_magnitudes
from support.devices import DEVICES
from support.matrices import FLOAT32

import isobit as ib


class Case(NamedTuple):
    image: tuple
    weight: tuple
    stride: tuple = (1, 1)
    padding: tuple = (1, 1)
    dilation: tuple = (1, 1)
    groups: int = 1

    @property
    def positions(self):
        each = zip(self.image[2:], self.weight[2:], self.stride, self.padding, self.dilation, strict=True)
        return tuple((size + 2 * p - (taps - 1) * d - 1) // s + 1 for size, taps, s, p, d in each)

    @property
    def how(self):
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}


ALIGNED = Case((2, 16, 6, 5), (24, 16, 3, 2))
STRIDED = Case((1, 3, 8, 7), (10, 3, 3, 3), stride=(2, 1))
DEPTHWISE = Case((2, 8, 5, 4), (8, 1, 3, 3), groups=8)
OTHERS = {
    "two runs": Case((1, 40, 3, 4), (16, 40, 3, 3)),
    "groups": Case((2, 16, 4, 4), (16, 8, 2, 2), groups=2),
    "multiplier": Case((1, 5, 9), (10, 1, 4), (1,), (3,), (1,), 5),
    "dilated": Case((2, 4, 19), (9, 4, 3), (4,), (2,), (6,)),
    "volume": Case((1, 8, 4, 3, 5), (8, 8, 2, 3, 1), (1, 1, 2), (1, 0, 0), (2, 1, 1)),
    "patches": Case((2, 3, 8, 8), (16, 3, 4, 4), (4, 4), (0, 0)),
    "pointwise": Case((2, 16, 5, 4), (24, 16, 1, 1), padding=(0, 0)),
    "shortcut": Case((2, 8, 5, 4), (16, 8, 1, 1), (2, 2), (0, 0)),
    "one element": Case((1, 1, 1, 1), (1, 1, 3, 3)),
}
ORDERS = [(FLOAT32, "tree"), (BFLOAT16, "hopper")]


def on(device, x, is_channels_last):
    if not is_channels_last:
        return ib.asarray(x, device=device)
    return ib.moveaxis(ib.asarray(np.moveaxis(x, 1, -1).copy(), device=device), -1, 1)


def operands(case, dtype, seed=0):
    rng = np.random.default_rng(seed)
    shapes = case.image, case.weight, (case.image[0], case.weight[0], *case.positions), case.weight[:1]
    return [mixed_magnitudes(rng, shape, dtype) for shape in shapes]


def check(case, device, dtype=FLOAT32, ordering="tree", is_channels_last=True, arrays=None):
    x, w, dy, bias = arrays or operands(case, dtype)
    own_x, own_w, own_dy = (on(device, each, is_channels_last) for each in (x, w, dy))
    how = case.how | {"ordering": ordering}
    result = ib.nn.conv(own_x, own_w, ib.asarray(bias, device=device), **how)
    assert_same_bits(result, model.features(x, w, case.positions, bias=bias, **how), f"{case}")
    result = ib.nn.conv_input_gradient(own_dy, own_w, x.shape, **how)
    assert_same_bits(result, model.image(dy, w, x.shape[2:], **how), f"the input of {case}")
    result = ib.nn.conv_weight_gradient(own_dy, own_x, w.shape, **how)
    assert_same_bits(result, model.weight(x, dy, w.shape[2:], **how), f"the weight of {case}")


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize("case", [ALIGNED, STRIDED, DEPTHWISE], ids=["aligned", "strided", "depthwise"])
@pytest.mark.parametrize(
    ("dtype", "ordering"), [ORDERS[0], pytest.param(*ORDERS[1], marks=pytest.mark.exhaustive_on_opencl)], ids=str
)
@pytest.mark.parametrize("device", [*DEVICES, "interp-sm90"])
def test_each_strategy(device, dtype, ordering, case):
    check(case, device, dtype, ordering)


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("is_channels_last", [True, False])
def test_geometries(name, is_channels_last):
    check(OTHERS[name], "interp", is_channels_last=is_channels_last)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("device", dict.fromkeys(["interp-sm90", *(x for x in DEVICES if not x.startswith("interp"))]))
def test_geometries_on_each_device(name, device):
    check(OTHERS[name], device, *ORDERS[device != "cpu"], is_channels_last=len(name) % 2)


@pytest.mark.slow
@pytest.mark.parametrize(("device", "ordering"), [("interp-sm80", "ampere"), ("interp-warp64", "tree")])
def test_other_gpus(device, ordering):
    for case in (ALIGNED, STRIDED):
        check(case, device, np.dtype(np.float16), ordering)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
@pytest.mark.parametrize(
    "case",
    [
        Case((3, 16, 56, 55), (8, 16, 2, 1)),
        Case((3, 16, 56, 55), (8, 16, 1, 1), padding=(0, 0)),
        Case((3, 8, 56, 55), (8, 1, 3, 3), groups=8),
        Case((2, 64, 13, 12), (136, 64, 3, 3), stride=(2, 2)),
    ],
)
def test_many_tiles_and_chains(compiled_device, case, dtype, ordering):
    check(case, compiled_device, dtype, ordering)


@pytest.mark.parametrize(("taps", "strategy"), [(1, "bulk matmul"), (2, "tensor matmul")])
def test_tensor_cores_end_their_chains(taps, strategy):
    case = Case((1, 16, 4200), (8, 16, taps), (1,), (0,), (1,))
    x, w, dy, _ = operands(case, BFLOAT16)
    how = case.how | {"ordering": "hopper"}
    result = ib.nn.conv_weight_gradient(on("interp-sm90", dy, True), on("interp-sm90", x, True), w.shape, **how)
    assert strategy in str(ib.explain(result))
    assert_same_bits(result, model.weight(x, dy, (taps,), **how))


def random_case(rng):
    rank, groups = rng.integers(1, 4), rng.choice([1, 1, 2, 3]).item()
    stride, dilation, taps = (tuple(rng.integers(1, 5 - rank // 2, rank).tolist()) for _ in range(3))
    padding = tuple(rng.integers(0, 4, rank).tolist())
    least = [max((k - 1) * d + 1 - 2 * p, 1) for k, d, p in zip(taps, dilation, padding, strict=True)]
    channels, filters, batch = rng.integers(1, 4, 3).tolist()
    image = (batch, groups * channels, *(size + rng.integers(5).item() for size in least))
    return Case(image, (groups * filters, channels, *taps), stride, padding, dilation, groups)


def test_random_geometries_are_adjoint_and_have_the_models_bits():
    """With integers, <conv(x, w), dy> = <x, dx> = <w, dw> exactly, which checks the models too."""
    rng = np.random.default_rng(0)
    for _ in range(25):
        case = random_case(rng)
        x, w, dy, _ = arrays = [rng.integers(-9, 10, each.shape) for each in operands(case, FLOAT32)]
        check(case, "interp", is_channels_last=rng.integers(2), arrays=arrays)
        expected = np.sum(model.features(x, w, case.positions, **case.how) * dy)
        assert np.sum(model.image(dy, w, x.shape[2:], **case.how) * x) == expected
        assert np.sum(model.weight(x, dy, w.shape[2:], **case.how) * w) == expected


def test_a_known_result():
    x, w = ib.asarray([[[1.0, 2.0, 3.0, 4.0]]]), ib.asarray([[[1.0, 10.0]]])
    assert ib.nn.conv(x, w).tolist() == [[[21, 32, 43]]]
    assert ib.nn.conv(x, w, padding="same").tolist() == [[[21, 32, 43, 4]]]
    assert ib.nn.conv(x, w, padding=[(1, 0)], stride=2).tolist() == [[[10, 32]]]
    spread = ib.nn.conv(x, w, ib.asarray([0.5]), stride=3, transposed=True, output_padding=1) - 0.5
    assert spread.tolist() == [[[1, 10, 0, 2, 20, 0, 3, 30, 0, 4, 40, 0]]]


def test_a_transposed_convolution_swaps_the_roles():
    case = Case((2, 6, 8, 7), (4, 3, 3, 2), (2, 3), (1, 0), groups=2)
    x, w, y, _ = (ib.asarray(each, device="interp") for each in operands(case, FLOAT32))
    how = case.how | {"transposed": True, "output_padding": (1, 2)}
    assert_same_bits(ib.nn.conv(y, w, **how), ib.nn.conv_input_gradient(y, w, x.shape, **case.how))
    assert_same_bits(ib.nn.conv_input_gradient(x, w, y.shape, **how), ib.nn.conv(x, w, **case.how))
    assert_same_bits(
        ib.nn.conv_weight_gradient(x, y, w.shape, **how), ib.nn.conv_weight_gradient(y, x, w.shape, **case.how)
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.complex64], ids=str)
def test_other_dtypes(dtype):
    x, w, _, bias = (each.astype(dtype) for each in operands(STRIDED, np.dtype(np.float16)))
    if x.dtype.kind == "c":
        x, w = x + 1j * x[..., ::-1], w - 1j * w[::-1]
    result = ib.nn.conv(*(ib.asarray(each, device="interp") for each in (x, w, bias)), **STRIDED.how)
    assert_same_bits(result, model.features(x, w, STRIDED.positions, bias=bias, **STRIDED.how))


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_padding_is_zeros_and_skipped_taps_are_nothing(device):
    arrays = operands(STRIDED, FLOAT32)
    arrays[0][0, 1, 3, 0], arrays[1][2, 0, 0, 0], arrays[2][0, 5, 0, 0] = np.nan, np.inf, -np.inf
    check(STRIDED, device, arrays=arrays)


def test_views_and_constants():
    x, w, _, _ = operands(ALIGNED, FLOAT32)
    wide = on("interp-warp32", np.concatenate([x, x], 1), True)
    for own, expected in [
        (wide[::-1, 3:19, ::-1], np.roll(x, -3, 1)[::-1, :, ::-1]),
        (ib.ones_like(wide)[:, :16], x * 0 + 1),
    ]:
        result = ib.nn.conv(own, ib.asarray(w, device=wide.device), **ALIGNED.how)
        assert_same_bits(result, model.features(expected, w, ALIGNED.positions, **ALIGNED.how))


def test_graphs_that_differ_only_in_their_windows_are_told_apart():
    x, w = ib.reshape(ib.arange(6.0), (1, 1, 6)), ib.asarray([[[1.0, 10.0]]])
    assert ib.nn.conv(x, w, padding=[(1, 0)]).tolist() == [[[0, 10, 21, 32, 43, 54]]]
    assert ib.nn.conv(x, w, padding=[(0, 1)]).tolist() == [[[10, 21, 32, 43, 54, 5]]]


@pytest.mark.parametrize("device", ["cpu", "interp-sm90"])
def test_one_launch_with_its_epilogue(device):
    x, w, _, bias = operands(ALIGNED, BFLOAT16)
    y = ib.nn.conv(on(device, x, True), on(device, w, True), ib.asarray(bias, device=device), ordering="hopper")
    assert len(ib.explain(ib.maximum(y, 0)).kernels) == 1


def test_empty_arrays():
    assert ib.nn.conv(ib.ones((0, 2, 4)), ib.ones((3, 2, 2))).shape == (0, 3, 3)
    assert ib.nn.conv(ib.ones((1, 0, 2)), ib.ones((2, 0, 2)), ib.asarray([1.0, 2.0])).tolist() == [[[1], [2]]]
    assert ib.nn.conv_weight_gradient(ib.ones((0, 1, 3)), ib.ones((0, 1, 4)), (1, 1, 2)).tolist() == [[[0, 0]]]
    assert ib.nn.conv_input_gradient(ib.ones((1, 0, 1)), ib.ones((0, 1, 2)), (1, 1, 2)).tolist() == [[[0, 0]]]


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        ((3, 8, 8), (4, 3, 3, 3), {}, r"the input is \(3, 8, 8\) and the weight \(4, 3, 3, 3\)"),
        ((1, 3, 8), (4, 2, 3), {}, r"has 3 channels, which a weight of \(4, 2, 3\) in 1 groups"),
        ((1, 3, 8), (4, 1, 3), {"groups": 3}, "groups is 3"),
        ((1, 3, 8), (4, 3, 3), {"groups": 0}, "groups is 0"),
        ((1, 3, 8), (4, 3, 3), {"transposed": True}, "in channels, out channels / groups"),
        ((1, 3, 2), (4, 3, 3), {}, "leaves no result along axis 2"),
        ((1, 3, 8), (4, 3, 0), {}, "each spatial size must be from 1"),
        ((1, 3, 8), (4, 3, 3), {"stride": (1, 1)}, r"stride is \(1, 1\)"),
        ((1, 3, 8), (4, 3, 3), {"stride": ()}, "stride is"),
        ((1, 3, 8), (4, 3, 3), {"dilation": 0}, "dilation is"),
        ((1, 3, 8), (4, 3, 3), {"padding": -1}, "padding is"),
        ((1, 3, 8), (4, 3, 3), {"padding": 2**70}, "too large"),
        ((1, 3, 8), (4, 3, 3), {"padding": 2**31 - 1}, "split the batch"),
        ((1, 3, 8), (4, 3, 3), {"padding": "same", "stride": 2}, "'same' at stride 1"),
        ((1, 3, 8), (3, 3, 3), {"transposed": True, "output_padding": 1}, "output_padding is"),
        ((1, 3, 8), (4, 3, 3), {"bias": (3,)}, "each of the 4 out channels"),
    ],
)
def test_sizes_that_do_not_fit(x, w, options, message):
    options = {name: ib.ones(value) if name == "bias" else value for name, value in options.items()}
    with pytest.raises(ValueError, match=f"conv: .*{message}"):
        ib.nn.conv(ib.ones(x), ib.ones(w), **options)


def test_a_gradient_of_another_shape():
    with pytest.raises(ValueError, match=r"the gradient is \(1, 4, 5\), but the convolution's result is \(1, 4, 6\)"):
        ib.nn.conv_input_gradient(ib.ones((1, 4, 5)), ib.ones((4, 3, 3)), (1, 3, 8))

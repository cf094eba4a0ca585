"""What the array API standard and Python itself ask of an array, beyond arithmetic."""

import base64
import copy
import inspect
import pickle
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from support.arrays import DTYPES, FLOATS, INTEGERS, assert_same_bits, edge_values, ib_dtype
from support.processes import run_python

import isobit as ib

DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4) ** 2


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: [xp.moveaxis(x, 0, -1), xp.moveaxis(x, (0, 2), (1, 0)), xp.expand_dims(x, axis=(0, -1))],
        lambda xp, x: [*xp.unstack(x, axis=1), *xp.unstack(x[:, :0])],
        lambda xp, x: [*xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]), *xp.meshgrid(x[0, 0], x[1, 1], indexing="ij")],
        lambda xp, x: [xp.diff(x), xp.diff(x, n=2, axis=1), xp.diff(x, n=5), xp.diff(x > 30)],
        lambda xp, x: [xp.diff(x, axis=0, prepend=x[1:], append=x)],
    ],
    ids=["axes", "unstack", "meshgrid", "diff", "diff with ends"],
)
def test_arranging_is_numpys(device, call):
    for actual, expected in zip(call(ib, ib.asarray(DATA, device=device)), call(np, DATA), strict=True):
        assert_same_bits(actual, expected)


def test_broadcast_shapes():
    assert (ib.broadcast_shapes(), ib.broadcast_shapes((2, 1), (0,), ())) == ((), (2, 0))
    with pytest.raises(ValueError, match=r"broadcast_shapes: .*\(2,\) and \(3,\)"):
        ib.broadcast_shapes((2,), (3,))


def test_the_limits_of_dtypes():

    for dtypes, own, theirs, names in [
        (INTEGERS, ib.iinfo, np.iinfo, ["bits", "min", "max"]),
        (FLOATS, ib.finfo, ml_dtypes.finfo, ["bits", "min", "max", "eps", "smallest_normal"]),
    ]:
        for dtype in dtypes:
            for name in names:
                assert getattr(own(ib_dtype(dtype)), name) == np.asarray(getattr(theirs(dtype), name)).item()
    assert ib.finfo(ib.zeros(1, dtype=ib.complex64)).dtype == ib.float32
    with pytest.raises(TypeError, match="finfo"):
        ib.finfo(ib.int8)


def test_kinds_and_casts():
    assert [dtype.name for dtype in ib.DType if ib.isdtype(dtype, ("bool", "real floating", ib.int8))] == [
        *["bool", "int8", "float16", "bfloat16", "float32", "float64"]
    ]
    assert ib.can_cast(ib.uint8, ib.int16)
    assert not ib.can_cast(ib.uint8, ib.int8)
    with pytest.raises(ValueError, match="isdtype"):
        ib.isdtype(ib.int8, "whole")


def test_inspection():
    info = ib.__array_namespace_info__()
    assert ib.zeros(1).__array_namespace__(api_version="2025.12") is ib
    assert info.default_device() in info.devices()
    assert info.default_dtypes()["real floating"] == ib.asarray(1.0).dtype
    assert info.dtypes(kind="complex floating") == {"complex64": ib.complex64, "complex128": ib.complex128}
    assert ib.zeros((1,) * info.capabilities()["max dimensions"]).ndim == 32
    with pytest.raises(ValueError, match="1999"):
        ib.zeros(1).__array_namespace__(api_version="1999.12")


@pytest.mark.parametrize("data", [DATA, DATA[0, 0, 2], DATA[:0], DATA > 9, np.arange(5000), DATA[0] * 1j])
def test_arrays_print_like_numpys(data):
    assert str(ib.asarray(data)) == str(data)


def test_repr_names_the_dtype_and_the_device():
    assert repr(ib.arange(3, device="interp")) == "Array([0, 1, 2], dtype=int64, device='interp')"


def test_pickles_and_copies_keep_every_bit(device):
    for dtype in DTYPES:
        x = ib.asarray(edge_values(dtype)[:, None], device=device).T
        for twin in pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy(x):
            assert twin.device == device
            assert_same_bits(twin, edge_values(dtype)[None])
            twin[...] = ib.zeros_like(twin)
        assert_same_bits(x, edge_values(dtype)[None])
    assert pickle.loads(pickle.dumps([device, ib.bfloat16])) == [device, ib.bfloat16]


def test_a_stored_pickle_opens_even_without_its_device():
    stored = base64.b64decode(
        "gASVPwAAAAAAAACMDGlzb2JpdC5faG9zdJSMCHVucGlja2xllJOUKEMGAQD+/wMAlEsBSwOGlIwFaW50MTaUjAN0cHWUdJRSlC4="
    )
    x = pickle.loads(stored)
    assert (x.tolist(), x.dtype, x.device) == ([[1, -2, 3]], ib.int16, ib.default_device())


def test_every_public_function_has_a_docstring():
    def is_explained(thing):
        lines = (inspect.getdoc(thing) or "").splitlines()
        return any(line and not line.startswith((f"{thing.__name__}(", "Overloaded")) for line in lines)

    def public_names(owner):
        return getattr(owner, "__all__", [name for name in dir(owner) if not name.startswith("_")])

    owners = [ib, ib.nn, ib.random, ib.tile, ib.Array, ib.Device, ib.Stream]
    members = [getattr(owner, name) for owner in owners for name in public_names(owner)]
    functions = [each for each in members if inspect.isroutine(each)]
    assert len(functions) >= 198
    assert {"sum", "softmax", "normal", "load", "tolist"} <= {each.__name__ for each in functions}
    assert [each.__name__ for each in functions if not is_explained(each)] == []


@pytest.mark.parametrize(
    "heavy", [lambda x: ib.eval(ib.sin(x)), lambda x: float(ib.sum(ib.sin(x))), ib.nonzero, lambda x: np.asarray(x + 1)]
)
def test_heavy_calls_let_other_threads_run(heavy):

    x, go, ran = ib.asarray(np.ones(200_000, np.float32), device="interp"), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    usual = sys.getswitchinterval()
    # Now only a call that gives up the GIL lets the other thread in.
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any((heavy(x), ran)[1] for _ in range(50))
    finally:
        sys.setswitchinterval(usual)
        other.join()


def test_importing_loads_nothing_optional():
    run_python("import sys; assert not {'torch', 'mpi4py', 'scipy'} & set(sys.modules)")

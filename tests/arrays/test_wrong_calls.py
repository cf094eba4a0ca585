"""Every public function has a signature and help, and answers a wrong call or name with a sentence."""

import inspect
import pickle
import pydoc
import re
import sys

import numpy as np
import pytest

import isobit as ib
from isobit import _spellings

MODULES = [ib, ib.fft, ib.linalg, ib.nn, ib.random, ib.testing, ib.tile]


def public_callables():
    found = {"tile": ib.tile}
    for module in MODULES:
        names = getattr(module, "__all__", None) or [name for name in vars(module) if name[0] != "_"]
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in names}
    classes = [each for each in found.values() if type(each).__name__.startswith("nb_type")]
    for each in [*classes, type(ib.zeros(1).at[0])]:
        found |= {f"{each.__name__}.{name}": member for name, member in vars(each).items() if name[0] != "_"}
        if inspect.isroutine(vars(each).get("__init__")) and hasattr(each.__init__, "__wrapped__"):
            found[f"{each.__name__}.__init__"] = each.__init__
    return {name: each for name, each in found.items() if inspect.isroutine(each)}


def test_every_function_has_a_signature_and_help():
    functions = public_callables()
    assert {"isobit.sqrt", "isobit.random.normal", "isobit.nn.conv", "Array.sum", "Device.__init__"} <= {*functions}
    for name, function in functions.items():
        signature = inspect.signature(function)
        assert not any(re.fullmatch(r"arg\d*", each) for each in signature.parameters), name
        text = pydoc.plain(pydoc.render_doc(function))
        assert f"{function.__name__}(" in text and "(...)" not in text, name
        assert name.endswith("__init__") or inspect.getdoc(function).splitlines()[0] in text, name
    assert list(inspect.signature(ib.ones(2).sum).parameters) == ["axis", "dtype", "out", "keepdims"]
    assert list(inspect.signature(ib.Device).parameters) == ["name"]
    assert list(inspect.signature(ib.tile).parameters) == ["x", "repetitions"]
    assert "cumulative_sum(x" in pydoc.plain(pydoc.render_doc(ib))


def test_no_wrong_call_lists_overloads():
    x, messages = ib.ones((2, 2)), {}
    for name, function in public_callables().items():
        parameters = inspect.signature(function).parameters.values()
        count = sum(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
        own = [x] * name.startswith("Array.")
        short = function.__qualname__.split(".")[0].lstrip("_") if "__init__" in name else function.__name__
        with pytest.raises(TypeError, match=f"^{short}: has no argument 'nonsense'; "):
            function(*own, nonsense=1)
        if count > len(own):
            try:
                function(*own, *[object()] * (count - len(own)))
            except Exception as error:
                messages[name] = str(error)
    assert len(messages) > 250
    assert {name: text for name, text in messages.items() if "\n" in text or "cannot take" in text} == {}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: ib.sum(x, dim=0), "sum: has no argument 'dim'; write axis= instead"),
        (lambda x: x.sum(keepdim=True), "sum: has no argument 'keepdim'; write keepdims= instead"),
        (lambda x: ib.std(x, ddof=1), "write correction= instead"),
        (lambda x: ib.fft.fftn(x, dim=0), "fftn: has no argument 'dim'; write axes= instead"),
        (lambda x: ib.exp(x, out=x), "exp: has no argument 'out'; assign the result"),
        (lambda x: x.sum(out=x), "sum: takes None for out, not an array of float32 with the shape (2, 3); assign"),
        (lambda x: ib.round(x, 2), "call it as round(x, /), or use the method x.round(decimals=0, out=None)"),
        (lambda x: ib.where(x), "call it as where(condition, a, b, /), or use isobit.nonzero for the indices"),
        (lambda x: ib.sqrt(x=x), "sqrt: takes x by position, not by name; call it as sqrt(x, /)"),
        (lambda x: ib.sum(x, 0, axis=0), "sum: is given axis both by position and by name"),
        (lambda x: ib.sort(x, 0), "sort: takes at most 1 argument by position, not 2; call it as sort(x, *, axis=-1,"),
        (lambda x: ib.reshape(x), "reshape: needs the argument shape; call it as reshape(x, shape, *, copy=None)"),
        (lambda x: ib.sum([1, 2]), "sum: takes an isobit array for x, not [1, 2]; convert it with isobit.asarray"),
        (lambda x: ib.add(x, np.ones(3)), "add: takes a number or an isobit array for b, not a numpy.ndarray; convert"),
        (lambda x: ib.fft.fft([1.0]), "fft: takes an isobit array for x, not [1.0]"),
        (lambda x: ib.linalg.det(np.eye(2)), "det: takes an isobit array for x, not a numpy.ndarray"),
        (lambda x: ib.concat([x, np.ones(3)]), "concat: takes a sequence of isobit arrays for arrays, not a list of"),
        (
            lambda x: ib.zeros(4 / 2),
            "zeros: takes an integer or a sequence of integers for shape, not 2.0; convert with",
        ),
        (lambda x: ib.zeros(2, 3), "zeros: takes a dtype for dtype, not 3; use one such as isobit.float32, float or"),
        (lambda x: ib.histogram(x, 5 / 2), "for bins, not 2.5; convert with int(), or divide with //"),
        (lambda x: ib.zeros(2**70), "it must fit 64 bits"),
        (lambda x: ib.max(x, keepdims=1), "max: takes True or False for keepdims, not 1; convert it with bool()"),
        (lambda x: x.reshape(2, 1.5), "reshape: takes the shape as integers or as one tuple of them, not (2, 1.5)"),
        (lambda x: ib.nn.layer_norm(x, 3), "layer_norm: takes an isobit array or None for weight, not 3"),
        (lambda x: ib.random.normal(0, 1.0), "for key, not 0; make one with isobit.random.key(seed)"),
        (lambda x: ib.random.uniform(size=3), "uniform: has no argument 'size'; write shape= instead"),
        (lambda x: ib.Device(0), "Device: takes a string for name, not 0"),
        (lambda x: ib.options(fuse=False), "options: has no argument 'fuse'; call it as options(*, fusion=None"),
        (lambda x: ib.float32(), "DType: needs the argument x"),
        (lambda x: ib.Array([1]), "make an array with isobit.asarray"),
        (lambda x: x.at[0].set(), "set: needs the argument values"),
    ],
)
def test_a_wrong_call_is_explained(misuse, message):
    with pytest.raises(TypeError, match=re.escape(message)) as raised:
        misuse(ib.ones((2, 3)))
    assert raised.value.__context__ is None


@pytest.mark.parametrize(("name", "arguments"), [("swapaxes", (0, 1)), ("diagonal", ()), ("trace", ())])
def test_a_wrong_axis_names_the_method(name, arguments):
    with pytest.raises(ib.AxisError, match=f"^{name}: axis 1 is out of range"):
        getattr(ib.ones(3), name)(*arguments)


def test_an_error_of_the_users_own_function_passes_through():
    def branch():
        raise TypeError("mine")

    with pytest.raises(TypeError, match=r"^mine$") as raised:
        ib.nn.cond(ib.asarray(True), branch, branch)
    assert raised.traceback[-1].name == "branch"


def test_a_right_call_runs_no_python():
    x, frames = ib.ones(2), []
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    ib.sum(ib.sqrt(x).reshape(2, 1), axis=0, dtype=ib.float32).max()
    sys.setprofile(None)
    assert frames == []


def test_functions_pickle_by_name():
    for function in (ib.sqrt, ib.asarray, ib.random.normal, ib.linalg.matmul, ib.Array.sum):
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("ib.concatenate", "isobit.concat"),
        ("ib.arctan2", "isobit.atan2"),
        ("ib.array", "isobit.asarray"),
        ("ib.random.rand", "isobit.random.uniform"),
        ("ib.linalg.norm", "isobit.linalg.vector_norm"),
        ("ib.outer", "isobit.linalg.outer"),
        ("ib.ravel", "x.ravel(...)"),
        ("ib.shape", "x.shape"),
        ("ib.kron", "numpy.kron takes isobit's arrays"),
        ("ib.ones(1).flat", "x.ravel()"),
        ("ib.ones(1).exp", "isobit.exp"),
        ("ib.ones(1).numpy", "numpy.asarray(x)"),
        ("ib.ones(1).dtype.kind", "isobit.isdtype"),
        ("setattr(ib.ones(1), 'shape', ())", "write x = x.reshape(shape)"),
        ("setattr(ib.ones(1), 'real', 0)", "write z = real + 1j * imag"),
    ],
)
def test_another_librarys_name_gives_ours(name, ours):
    with pytest.raises(AttributeError, match=re.escape(ours)):
        eval(name)


def test_the_advice_names_only_what_exists():
    tables = [(sys.modules[module], table) for module, table in _spellings._OF_MODULES.items()]
    for owner, table in [*tables, (ib.ones(1), _spellings._OF_ARRAYS)]:
        for name, advice in table.items():
            assert not hasattr(owner, name)
            for ours in re.findall(r"\b(?:isobit|x)(?:\.\w+)+", advice):
                eval(ours, {"isobit": ib, "x": ib.ones(1)})

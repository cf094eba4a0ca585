"""PyTorch's own table of ops, with its samples and error inputs.

`pytest -m exhaustive` runs all of it, and otherwise a seeded part runs. ISOBIT_TEST_SAMPLES bounds an op's samples.
"""

import contextlib
import random

import pytest
import torch
from opinfo_coverage import MANUAL, SHARE, updated_manual
from opinfo_lists import DEVIATIONS, IN_BFLOAT16, REFUSED
from opinfo_samples import CASES, MOST_SAMPLES, OPS, copied, error_inputs_of, outcome, samples_of, tensors_in
from support.devices import HAS_CUDA
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

import isobit as ib
from isobit.torch import UnsupportedOpError, mode

pytestmark = pytest.mark.filterwarnings("ignore")
ERRORS = (RuntimeError, IndexError, ValueError, TypeError, AttributeError)
# Of the ops outside FFTs, linear algebra and sparse tensors.
LEAST_SHARE = 0.85


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    # `outcome` seeds every call, and PyTorch's wrapper would break the graph.
    monkeypatch.setattr(common_methods_invocations, "wrapper_set_seed", lambda op, *args, **kwargs: op(*args, **kwargs))
    with ib.options(jit="auto"):
        yield


def over_the_table(cases, in_ci, most_in_ci=2):
    """All cases as exhaustive tests, and `in_ci` of them, with few samples, as ordinary ones."""

    def case(name, dtype, most, prefix="", marks=()):
        return pytest.param(name, dtype, most, id=f"{prefix}{name}-{str(dtype).removeprefix('torch.')}", marks=marks)

    part = [case(*each, most_in_ci, "part-") for each in random.Random(0).sample(cases, in_ci)]
    whole = [case(*each, MOST_SAMPLES, marks=pytest.mark.exhaustive) for each in cases]
    return pytest.mark.parametrize(("name", "dtype", "most"), part + whole)


class Faults:
    """Collects the faults of all of an op's samples, less those that are listed as deviations."""

    def __init__(self, name, dtype=None):
        self.name, self.found = name, []
        self.excused = DEVIATIONS.get(name, {}) | (IN_BFLOAT16.get(name, {}) if dtype == torch.bfloat16 else {})

    @contextlib.contextmanager
    def of(self, sample, aspect):
        try:
            yield
        except UnsupportedOpError as refusal:
            if self.name not in REFUSED:
                self.found.append(f"{aspect}, {sample}: refused: {refusal}")
        except Exception as fault:
            if aspect not in self.excused:
                self.found.append(f"{aspect}, {sample}: {type(fault).__name__}: {' '.join(str(fault).split())[:400]}")

    def require_none(self):
        if self.found:
            pytest.fail("\n".join([f"{self.name} has {len(self.found)} faults", *self.found[:5]]), pytrace=False)


def in_mode(function, sample):
    with mode():
        return outcome(function, sample)


def by_pytorch(function, sample):
    """None if PyTorch refuses the call."""
    try:
        return outcome(function, sample)
    except ERRORS:
        return None


def has_drawn():
    return not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(0).get_state())


def assert_alike(ours, theirs):
    assert ours.keys() == theirs.keys(), f"{list(ours)} against {list(theirs)}"
    for name, x in ours.items():
        a, b = ((y.dtype, y.shape) if isinstance(y, torch.Tensor) else type(y) for y in (x, theirs[name]))
        assert a == b, f"{name} is {a}, and not {b}"


def assert_same_bits(ours, theirs):
    def bits(x):
        dense = x.cpu().to_dense().resolve_conj().resolve_neg()
        return dense.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)

    assert_alike(ours, theirs)
    for name, x in ours.items():
        if isinstance(x, torch.Tensor):
            if not torch.equal(bits(x), bits(theirs[name])):
                raise AssertionError(f"{name} has other bits: {x.flatten()[:6]} against {theirs[name].flatten()[:6]}")
        else:
            assert repr(x) == repr(theirs[name]), name


def assert_close(ours, theirs, precise):
    """Each element is about as near to the float64 result as PyTorch's worst, or within a rounding of it."""
    for name, x in ours.items():
        if not isinstance(x, torch.Tensor):
            assert x == theirs[name] or x == pytest.approx(theirs[name], nan_ok=True), name
            continue
        exact = (precise or {}).get(name)
        if exact is None or exact.shape != x.shape:
            exact = theirs[name]
        x, usual, exact = (y.to_dense() for y in (x, theirs[name], exact))
        if not (x.is_floating_point() or x.is_complex()):
            assert torch.equal(x, usual) or torch.equal(x, exact), f"{name} is {x}, and not {usual}"
            continue
        is_short = x.dtype.itemsize == 2
        x, usual, exact = (y.to(torch.complex128 if x.is_complex() else torch.float64) for y in (x, usual, exact))
        if x.numel() == 0:
            continue
        their_error, size = (y.abs().nan_to_num(0, 0, 0).max().item() for y in (usual - exact, exact))
        rtol, atol = (2**-8, 2**-12 * size) if is_short else (1e-5, 2e-6 * max(size, 1))
        if name.startswith("gradient"):  # A derivative is several ops, whose terms may cancel.
            rtol, atol = (2**-6, 4 * atol) if is_short else (1e-4, 50 * atol)
        is_right = torch.isclose(x, exact, rtol, atol + 2 * their_error, equal_nan=True)
        is_right |= torch.isclose(x, usual, 0, 0, equal_nan=True)
        wrong = ~is_right
        if wrong.any():
            raise AssertionError(f"{name} has {x[wrong][:4]} for {exact[wrong][:4]}; PyTorch has {usual[wrong][:4]}")


def assert_as_pytorch(function, sample, dtype, faults, aspect):
    """Gives isobit's outcome, unless PyTorch refuses the call, as isobit then must."""
    with faults.of(sample, aspect):
        theirs, is_random = by_pytorch(function, copied(sample)), has_drawn()
        if theirs is None:
            assert_refused(function, copied(sample))
            return None
        ours = in_mode(function, copied(sample))
        compared, theirs = ({key: x for key, x in each.items() if key not in faults.excused} for each in (ours, theirs))
        assert_alike(compared, theirs)
        if not is_random and "values" not in faults.excused:
            assert_close(compared, theirs, by_pytorch(function, copied(sample, widen=dtype)))
        return ours
    return None


def assert_refused(function, sample):
    try:
        in_mode(function, sample)
    except ERRORS:
        return
    raise AssertionError("PyTorch raises, and isobit does not")


@over_the_table(CASES, 110)
def test_values_and_gradients_are_pytorchs(name, dtype, most):
    faults = Faults(name, dtype)
    for sample in samples_of(name, dtype, most):
        assert_as_pytorch(OPS[name].op, sample, dtype, faults, "call")
    faults.require_none()


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_a_listed_op_is_refused(name):
    dtype = next(dtype for each, dtype in CASES if each == name)
    with pytest.raises(UnsupportedOpError):
        for sample in samples_of(name, dtype):
            if by_pytorch(OPS[name].op, copied(sample)) is not None:
                in_mode(OPS[name].op, copied(sample))


def test_the_manual_lists_the_refused_ops():
    assert REFUSED | DEVIATIONS.keys() | IN_BFLOAT16.keys() <= OPS.keys()
    is_current = MANUAL.read_text() == updated_manual()
    assert is_current, "docs/pytorch.md is out of date; run python tests/ecosystem/pytorch/opinfo_coverage.py"


def test_the_share_that_is_covered():
    assert SHARE >= LEAST_SHARE


COVERED = [(name, dtype) for name, dtype in CASES if name not in REFUSED]


def results_in(found):
    return {name: x for name, x in found.items() if name.startswith("result")}


@over_the_table([case for case in COVERED if OPS[case[0]].supports_out and case[0] != "equal"], 40)
def test_out_variants(name, dtype, most):
    op, faults = OPS[name].op, Faults(name, dtype)
    targets = {
        "resized": lambda x: x.new_empty(0),
        "with gaps": lambda x: x.new_zeros(*x.shape, 2)[..., 1],
        "wider": lambda x: torch.zeros_like(x, dtype=torch.float64 if x.is_floating_point() else None),
        "integral": lambda x: torch.zeros_like(x, dtype=torch.int64),
    }
    for sample in samples_of(name, dtype, most):
        sample = copied(sample, with_gradients=False)
        with faults.of(sample, "out"):
            if by_pytorch(op, copied(sample)) is None:
                continue
            model = op(*(own := copied(sample)).args, **own.kwargs)
            plain = results_in(in_mode(op, copied(sample)))
            for kind, target in targets.items():
                out = pytree.tree_map(target, model if isinstance(model, torch.Tensor) else tuple(model))
                given = sample._replace(label=f"{sample.label}, {kind}", kwargs=sample.kwargs | {"out": out})
                ours = assert_as_pytorch(op, given, dtype, faults, f"out, {kind}")
                if ours is not None and kind in ("resized", "with gaps"):
                    written = tensors_in(results_in(ours)) or list(ours.values())[-len(plain) :]
                    assert_same_bits(dict(zip(plain, written, strict=True)), plain)
    faults.require_none()


@over_the_table([case for case in COVERED if OPS[case[0]].inplace_variant], 30)
def test_in_place_variants(name, dtype, most):
    op, faults = OPS[name], Faults(name, dtype)

    def in_place(x, *args, **kwargs):
        x = x.clone()
        before = x._version
        op.inplace_variant(x, *args, **kwargs)
        return x, x._version > before

    for sample in samples_of(name, dtype, most):
        if not isinstance(sample.args[0], torch.Tensor):
            continue
        ours = assert_as_pytorch(in_place, sample, dtype, faults, "in place")
        if ours is not None:
            with faults.of(sample, "in place"):
                plain = in_mode(op.op, copied(sample))["result 0"]
                assert_same_bits({"result": ours["result 0"]}, {"result": plain.to(ours["result 0"].dtype)})
    faults.require_none()


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.error_inputs_func and name not in REFUSED])
def test_error_inputs_raise(name):
    faults = Faults(name)
    for sample, again in zip(error_inputs_of(name), error_inputs_of(name), strict=True):
        # Some are no errors for PyTorch either.
        if by_pytorch(OPS[name].op, again) is None:
            with faults.of(sample, "errors"):
                assert_refused(OPS[name].op, sample)
    faults.require_none()


def compiled(op):
    torch.compiler.reset()
    return torch.compile(lambda *args, **kwargs: op(*args, **kwargs), backend="isobit", dynamic=False)


def runnable(name, dtype, most):
    """The samples that run in the mode on the CPU, with their outcomes."""
    for sample in samples_of(name, dtype, most):
        try:
            found = in_mode(OPS[name].op, copied(sample))
        except ERRORS:
            continue
        yield sample, found


@over_the_table(COVERED, 16, most_in_ci=1)
def test_compiled_has_the_modes_bits(name, dtype, most):
    faults = Faults(name, dtype)
    for sample, expected in runnable(name, dtype, most):
        with faults.of(sample, "compiled"):
            assert_same_bits(in_mode(compiled(OPS[name].op), copied(sample)), expected)
    faults.require_none()


@pytest.mark.skipif(not HAS_CUDA, reason="ISOBIT_TEST_DEVICES does not name cuda")
@over_the_table(CASES, 100)
def test_cuda_has_the_cpus_bits(name, dtype, most):
    faults = Faults(name, dtype)
    for sample, expected in runnable(name, dtype, most):
        with faults.of(sample, "cuda"):
            moved = copied(sample, "cuda")
            if name == "tensor_split":  # PyTorch takes its indices on the CPU alone.
                moved = moved._replace(args=(moved.args[0], *sample.args[1:]))
            assert_same_bits(in_mode(OPS[name].op, moved), expected)
    faults.require_none()

"""The fuzzer reaches every op, and reports and shrinks the faults that are planted here."""

import inspect
import random
import re

import pytest
from fuzz_programs.check import first_failure, settings
from fuzz_programs.generate import generate
from fuzz_programs.moves import FAMILIES
from fuzz_programs.names import ARITIES, UPDATES, signature
from fuzz_programs.program import Call
from fuzz_programs.report import report
from fuzz_programs.source import EXPRESSIONS
from support.arrays import DTYPES
from support.processes import start_python

import isobit as ib

# None of these computes an array from arrays and numbers.
NO_OPS = """
    broadcast_shapes can_cast finfo iinfo isdtype result_type
    default_dtype set_default_dtype
    default_device devices set_default_device stats synchronize explain digest eval compile
    set_memory_limit release_memory load save copy_to kernel grid unrolled
    device dtype ndim shape size strides at item tolist tobytes nbytes itemsize
    __round__ __len__ __contains__ __reduce__
    __array__ __array_namespace__ __dlpack__ __dlpack_device__
    __bool__ __complex__ __float__ __index__ __int__ __format__ __repr__ __str__
""".split()  # noqa: SIM905
# Only an array could stand on its left, and then __matmul__ is called.
NO_OPS += ["__rmatmul__"]
# It gives the rows that __getitem__ gives.
NO_OPS += ["__reversed__"]
# It gives what __floordiv__ and __mod__ give.
NO_OPS += ["__divmod__"]
# It takes functions, and is `where` of their results.
NO_OPS += ["nn.cond"]


def keywords_of(function):
    """Those that have defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.default is not each.empty}


def public_ops():
    """Each with its keywords."""
    functions = {name: getattr(ib, name) for name in dir(ib) if name[0] != "_"}
    functions |= {
        f"{name}.{op}": getattr(getattr(ib, name), op)
        for name in ("fft", "nn", "random")
        for op in getattr(ib, name).__all__
    }
    functions = {
        name: each for name, each in functions.items() if callable(each) and not isinstance(each, type | ib.DType)
    }
    ops = {name: keywords_of(each) for name, each in functions.items() if name not in ("Static", *NO_OPS)}
    members = [name for name, each in vars(ib.Array).items() if isinstance(each, property) or signature(each)]
    members += [f"at.{name}" for name in dir(ib.zeros(1).at[0]) if name[0] != "_"]
    for name in members:
        if name in NO_OPS or re.match("_[a-z]", name):
            continue
        if name[0] == "_" or name in EXPRESSIONS:
            ops[name] = set()
        else:
            member = vars(ib.Array)[name]
            ops[f"Array.{name}"] = set() if isinstance(member, property) else keywords_of(member)
    return ops


def test_every_op_keyword_and_dtype_is_reached():
    wanted = public_ops()
    assert {*ARITIES, "sum", "nn.attention", "random.bits", "T", "__iadd__", f"at.{UPDATES[0]}"} <= {*wanted}
    missing = {(name, keyword) for name, keywords in wanted.items() for keyword in ["", *keywords]} | {*DTYPES}
    makers = {}
    for seed in range(3000):
        # A missing keyword is sought in its op's family. An op that is still unseen is likeliest in a large family.
        known = [makers.get(each[0]) if type(each) is tuple else None for each in missing]
        family = random.Random(seed).choice(sorted([*FAMILIES, *makers.values()] if None in known else known))
        for call in generate(seed, large=0, most_moves=10, only=[family]).steps.values():
            if type(call) is Call:
                makers.setdefault(call.name, family)
                missing -= {getattr(call.value, "dtype", None), *((call.name, each) for each in ["", *call.keywords])}
        if not missing:
            return
    pytest.fail(f"no move of fuzz_programs/moves.py reaches {sorted(missing, key=str)}")


def test_a_seed_gives_the_same_program():
    def calls(seed):
        return [(step.name, step.operands) for step in generate(seed).steps.values() if type(step) is Call]

    assert all(calls(seed) == calls(seed) for seed in range(20))


def test_a_planted_fault_shrinks_to_its_cause(monkeypatch):
    device, sound = "interp-warp32", ib.subtract

    def faulty(a, b):
        """Swaps its operands where the first has rows of 5 or more that run backwards."""
        is_hit = isinstance(a, ib.Array) and a.device == device and a.ndim and a.shape[-1] >= 5 and a.strides[-1] < 0
        return sound(b, a) if is_hit else sound(a, b)

    def suspects():
        for seed in range(1000):
            program = generate(seed, large=0, most_moves=20)
            if len(program.steps) > 15 and any(getattr(x, "name", "") == "subtract" for x in program.steps.values()):
                yield program, first_failure(program, device, settings(seed, device))

    with monkeypatch.context() as patch:
        patch.setattr(ib, "subtract", faulty)
        program, failure = next(each for each in suspects() if each[1])
        script = report(program, device, failure)
        with pytest.raises(AssertionError):
            exec(script, {})
    exec(script, {})
    assert len(re.findall(r"v\d+ = (?!np.array)", script)) <= 4, script
    assert re.search(r"dtype.name\) == \(\(([15], )*5,?\)", script), script


def test_the_command_stops_in_time():
    process = start_python("-m", "fuzz_programs", "--programs", 10**6, "--seconds", 1)
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.search(r"interp: \d+ of 1000000 programs .* 0 differ", process.stdout)


PLANTED = """
import os
import isobit as ib
def crash(a, b, sound=ib.add):
    result = sound(a, b)
    return os._exit(70) if result.device == "interp-warp32" else result
ib.add = crash
"""


@pytest.mark.slow
def test_the_command_survives_a_crash(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PLANTED)
    adds = [any(getattr(step, "name", "") == "add" for step in generate(seed).steps.values()) for seed in range(100)]
    seed = next(seed for seed in range(99) if adds[seed] and not adds[seed + 1])
    words = ["--device", "interp-warp32", "--first-seed", seed, "--programs", 2, "--shrink-seconds", 0]
    process = start_python("-m", "fuzz_programs", *words, PYTHONPATH=tmp_path)
    assert process.returncode == 1
    assert re.search("2 of 2 programs .* 1 differ", process.stdout), process.stdout + process.stderr
    assert f"seed {seed}: its worker crashed, with exit status 70" in process.stdout
    assert re.search(r"# exit status: 70\n.*ib\.add\(", process.stdout, re.DOTALL)

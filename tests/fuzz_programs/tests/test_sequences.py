"""Random sequences that mix features give what the model gives, and the fuzzer finds a fault that is planted."""

import collections
import re

import pytest
from fuzz_programs.sequences import harness
from fuzz_programs.sequences.generate import generate
from fuzz_programs.sequences.moves import MOVES
from fuzz_programs.sequences.report import report, require_no_failure
from fuzz_programs.sequences.run import first_failure
from support.processes import start_python

import isobit as ib


@pytest.mark.slow_on_opencl
def test_a_few_sequences(device):
    require_no_failure(range({"interp": 150, "cpu": 20, "interp-warp32": 20}.get(device.name, 4)), device.name)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_more_sequences(device):
    require_no_failure(range(1000, 1000 + (3000 if device == "interp" else 100)), device.name)


def test_every_move_is_drawn_and_every_kind_of_failure_happens():
    sequences = [generate(seed, "interp") for seed in range(200)]
    counts = collections.Counter(move for sequence in sequences for move in sequence.moves)
    assert [move.__name__ for move in MOVES if counts[move.__name__] < 3] == []
    errors = {note for each in sequences for step in each.steps for note in step.outcome if type(note) in (str, tuple)}
    assert "IndexError" in errors
    assert any(re.match(r"x\d", str(note[1])) for note in errors) and any(note[1] == "a[rows] = 7" for note in errors)

    before = harness.memory_errors
    require_no_failure(range(20), "interp")
    assert harness.memory_errors > before + 20


def test_a_seed_gives_the_same_sequence():
    assert all(generate(seed, "interp") == generate(seed, "interp") for seed in range(10))


def test_a_planted_fault_shrinks_to_a_script_that_shows_it(monkeypatch):
    def forgetful(destination, values):
        """Loses the write."""

    with monkeypatch.context() as patch:
        patch.setattr(ib, "copy_to", forgetful)
        sequences = (generate(seed, "interp") for seed in range(100))
        long = (each for each in sequences if len(each.steps) > 20 and "define_a_compiled_function" not in each.moves)
        script = next(report(each, found) for each in long if (found := first_failure(each.steps, each.setting)))
        with pytest.raises(AssertionError):
            exec(script.replace(".__enter__()", ""), {})
    exec(script.replace(".__enter__()", ""), {})
    statements = script[script.index("__enter__") : script.index("remaining_errors()")]
    assert "copy_to" in statements and statements.count("\n") < 10, script


def test_the_command():
    process = start_python("-m", "fuzz_programs", "--draw", "sequences", "--first-seed", 500, "--programs", 10)
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.search(r"interp: 10 of 10 programs from seed 500 .* 0 differ", process.stdout)

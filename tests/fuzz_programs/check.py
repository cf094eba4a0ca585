"""Runs a program, and compares its outputs with the models'."""

import random
from typing import NamedTuple

from support.arrays import assert_same_bits

import isobit as ib

from . import source
from .oracle import MODULES
from .program import Input


class Failure(NamedTuple):
    options: dict
    error: Exception

    def __str__(self):
        return f"with {self.options}, {type(self.error).__name__}: {self.error}"


def settings(seed, device):
    """The options of each run of a program. Compiling is what takes the time, so few run unfused if it is needed."""
    if str(device).startswith("interp"):
        return [{"fusion": True, "threads": 1}, {"fusion": False, "threads": 1}]
    draws = random.Random(f"options {seed}")
    runs = [{"jit": "always", "threads": draws.choice([1, 1, 1, 2, 3, 64])}]
    if draws.random() < 0.06:
        runs.append({"jit": "always", "threads": 1, "fusion": False})
    if device == "cpu" and draws.random() < 0.2:
        runs.append({"jit": draws.choice(["never", "auto"]), "threads": draws.choice([1, 2])})
    if device == "cpu":
        # Only now are tiny arrays computed directly. The larger ones find their kernels compiled.
        runs.append({"jit": "auto"})
    return runs


def execute(code, program, device):
    inputs = {f"x{number}": step.stored() for number, step in program.steps.items() if type(step) is Input}
    variables = MODULES | inputs | {"device": device}
    try:
        exec(code, variables)
        return [variables[f"v{number}"] for number in program.outputs]
    finally:
        # A function in there makes a cycle, which would hold the arrays.
        variables.clear()


def lazy_outputs(program, device):
    return execute("\n".join(source.recording(program)), program, device)


def first_failure(program, device, runs):
    code = compile("\n".join(source.running(program)), "<program>", "exec")
    for options in runs:
        try:
            with ib.options(**options):
                outputs = execute(code, program, device)
            for number, actual in zip(program.outputs, outputs, strict=True):
                expected = program.steps[number].value
                if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
                    raise AssertionError(
                        f"v{number}: {actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
                    )
                if actual.tobytes() != expected.tobytes():
                    assert_same_bits(actual, expected, f"v{number}")
                    raise AssertionError(f"v{number}: a bool is neither 0 nor 1")
        except Exception as error:
            return Failure(options, error)
    return None

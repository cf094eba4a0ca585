"""From a seed to a program."""

import contextlib

from . import (  # noqa: F401 - they add to FAMILIES
    conv_moves,
    fft_moves,
    numpy_moves,
    orthogonal_moves,
    plain_linalg_moves,
    pooling_moves,
    sequence_moves,
    shift_moves,
    spectral_moves,
    triangular_moves,
)
from .draft import Draft
from .moves import FAMILIES
from .oracle import RefusedError
from .program import Call, Program

WEIGHTS = {"elementwise": 10, "views": 5, "reductions": 5, "stores": 2, "gathers": 2}


def generate(seed, large=0.01, most_moves=6, only=()):
    """`large` is the share of programs with arrays of thousands of elements or more. `only` lists families of moves."""
    d = Draft(seed)
    is_large = d.chance(large)
    d.most_elements = d.pick([5000, 5000, 5000, 20_000, 20_000, 150_000] if is_large else [16, 40, 40, 100, 100, 300])
    # A few are long, since the library evaluates by itself once 128 ops are pending.
    moves = d.between(2, 200 if d.chance(0.002) and not is_large else max(most_moves, 2))
    families = [family for family in only or FAMILIES for _ in range(WEIGHTS.get(family, 1))]
    # Ops meet their own kind far more often in a program that leaves most families out.
    if d.chance(0.4) and not only:
        families = [d.pick(families), d.pick(families), d.pick([*FAMILIES])]
    d.input(d.shape(), d.usual_dtype)
    for _ in range(20 * moves):
        count, arrays = len(d.steps), len(d.arrays)
        with contextlib.suppress(RefusedError):
            d.pick(FAMILIES[d.pick(families)])(d, d.recent())
            count, arrays, moves = len(d.steps), len(d.arrays), moves - 1
        while len(d.steps) > count:
            d.steps.popitem()
        del d.arrays[arrays:]
        if moves == 0:
            break
    return finished(d)


def finished(d):
    """Chooses the outputs, and when and where each step runs."""
    used = {operand for step in d.steps.values() for operand in step.operands}
    numbers = [ref.number for ref in d.arrays]
    outputs = [number for number in numbers if number not in used and type(d.steps[number]) is Call]
    outputs = [*dict.fromkeys([*outputs, numbers[-1], *(d.pick(numbers) for _ in range(d.pick([0, 0, 1, 2])))])]
    d.random.shuffle(outputs)
    program = Program(d.steps, tuple(outputs), d.pick([0, d.between(0, len(outputs)), *[len(outputs)] * 4])).pruned()
    calls = {number: step for number, step in program.steps.items() if type(step) is Call}
    # A function of no arrays would run on the default device.
    has_inputs = len(calls) < len(program.steps)
    program.is_replayed = d.chance(0.08) and has_inputs and not any(call.waits for call in calls.values())
    has_streams, has_pauses = d.chance(0.1), d.chance(0.15)
    for number, call in calls.items():
        if has_streams:
            call.stream = d.pick([None, None, 0, 1])
        if has_pauses and d.chance(0.25):
            earlier = [each for each in numbers if each <= number][-4:]
            call.then_evaluates = tuple(d.random.sample(earlier, min(len(earlier), d.between(1, 2))))
    return program

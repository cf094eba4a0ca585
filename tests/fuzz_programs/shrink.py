"""Makes a failing program smaller, for as long as it still fails."""

import time
from dataclasses import replace

import numpy as np

from .oracle import value_of
from .program import Call, Input, Ref, mapped
from .source import PERIODS


def changed(program, steps):
    return replace(program, steps=program.steps | steps)


def substituted(program, function):
    """With the function applied to each part of each call's arguments."""
    calls = {number: step for number, step in program.steps.items() if type(step) is Call}
    return changed(
        program,
        {
            number: replace(call, arguments=mapped(function, call.arguments), keywords=mapped(function, call.keywords))
            for number, call in calls.items()
        },
    )


def arrays(program, kind):
    return [(number, x) for number, x in program.steps.items() if type(x) is kind and type(x.value) is np.ndarray]


def fewer_outputs(program):
    """The first step that goes wrong, if it does so alone."""
    for number, _ in arrays(program, Call):
        if program.outputs != (number,):
            yield replace(program, outputs=(number,), together=0)
    for number in program.outputs[: len(program.outputs) * (len(program.outputs) > 1)]:
        yield replace(program, outputs=tuple(each for each in program.outputs if each != number))


def fewer_steps(program):
    for number, call in reversed(arrays(program, Call)):
        yield changed(program, {number: Input(call.value)})
        for operand in call.operands:
            old, new = Ref(number), Ref(operand)
            shorter = substituted(program, lambda x, old=old, new=new: new if type(x) is Ref and x == old else x)
            yield replace(shorter, outputs=tuple({operand if each == number else each: 0 for each in program.outputs}))


def plainer_running(program):
    if program.is_replayed:
        yield replace(program, is_replayed=False)
    if program.together:
        yield replace(program, together=0)
    for number, call in program.steps.items():
        if type(call) is Call:
            if call.stream is not None:
                yield changed(program, {number: replace(call, stream=None)})
            if call.then_evaluates:
                yield changed(program, {number: replace(call, then_evaluates=())})
            for name in sorted(call.keywords.keys() - {"device"}):
                rest = {key: x for key, x in call.keywords.items() if key != name}
                yield changed(program, {number: replace(call, keywords=rest)})


def simpler_views(program):
    for number, step in arrays(program, Input):
        if step.is_shared:
            yield changed(program, {number: replace(step, is_shared=False)})
        if step.order:
            yield changed(program, {number: replace(step, order=None)})
        if step.cuts:
            yield changed(program, {number: replace(step, cuts=None)})
            for axis, cut in enumerate(step.cuts):
                if cut != (0, 1):
                    yield changed(
                        program, {number: replace(step, cuts=(*step.cuts[:axis], (0, 1), *step.cuts[axis + 1 :]))}
                    )


def smaller_shapes(program):
    """A size changes wherever it stands, so that shapes go on matching."""
    inputs = arrays(program, Input)
    sizes = {size for _, step in arrays(program, Call) + inputs for size in step.value.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        half = size // 2
        parts = [(0, 1), (0, half), (half, size), (0, size - size // 8), (0, size - 1), (1, size)]
        for start, stop in dict.fromkeys(part for part in parts if part != (0, size)):
            cut = {
                number: replace(
                    x, value=x.value[tuple(slice(start, stop) if n == size else slice(n) for n in x.value.shape)]
                )
                for number, x in inputs
                if size in x.value.shape
            }
            if cut:
                yield changed(program, cut)
            fewer = stop - start
            yield substituted(changed(program, cut), lambda x, a=size, b=fewer: b if type(x) is int and x == a else x)


def simpler_values(program):
    """Values that repeat take little room in print."""
    for number, step in arrays(program, Input):
        x = step.value
        patterns = [np.zeros(1, x.dtype), np.ones(1, x.dtype), np.arange(7).astype(x.dtype)]
        for pattern in patterns + [x.ravel()[:period] for period in PERIODS if period < x.size]:
            value = np.resize(pattern, x.shape)
            if value.tobytes() == x.tobytes():
                break
            yield changed(program, {number: replace(step, value=value)})


def revalued(program):
    """With the models' values for what has changed, or None if it is no longer a valid program."""
    program, steps = program.pruned(), {}
    try:
        for number, step in program.steps.items():
            steps[number] = step if type(step) is Input else replace(step, value=value_of(step, steps, 1 << 20))
    except Exception:
        return None
    return replace(program, steps=steps) if all(type(steps[x].value) is np.ndarray for x in program.outputs) else None


def weight(program):
    steps = program.steps.values()
    return sum(type(x) is Call for x in steps), len(program.outputs), sum(np.size(x.value) for _, x in every(program))


def every(program):
    return arrays(program, Input) + arrays(program, Call)


def shrink(program, fails, seconds=60):
    deadline, has_shrunk = time.monotonic() + seconds, True
    while has_shrunk:
        has_shrunk = False
        for way in (fewer_outputs, fewer_steps, plainer_running, simpler_views, smaller_shapes, simpler_values):
            # The other ways only ever take something away, and so cannot go round in circles.
            must_be_lighter = way in (fewer_outputs, smaller_shapes)
            candidates = way(program)
            while candidate := next(candidates, None):
                if time.monotonic() > deadline:
                    return program
                candidate = revalued(candidate)
                if candidate and not (must_be_lighter and weight(candidate) >= weight(program)) and fails(candidate):
                    program, has_shrunk, candidates = candidate, True, way(candidate)
    return program

"""A program as Python. The text that is run is the text that is printed."""

import hashlib
import math

import numpy as np
from support.arrays import BFLOAT16, COMPLEX, DTYPES, words

from .names import ARITHMETIC, COMPARISONS, PREFIXES, UPDATES
from .program import DEVICE, Call, Input, Ref

EXPRESSIONS = {
    **{f"__{name}__": f"{{0}} {sign} {{1}}" for name, (sign, _) in (ARITHMETIC | COMPARISONS).items()},
    **{f"__r{name}__": f"({{1}}) {sign} {{0}}" for name, (sign, _) in ARITHMETIC.items()},
    **{f"__{name}__": f"{sign}{{0}}" for name, (sign, _) in PREFIXES.items()},
    **{f"at.{name}": f"{{0}}.at[{{1}}].{name}({{2}})" for name in UPDATES},
    "__abs__": "abs({0})",
    "__matmul__": "{0} @ {1}",
    "__getitem__": "{0}[{1}]",
    "__iter__": "tuple({0})",
    "__copy__": "copy.copy({0})",
    "__deepcopy__": "copy.deepcopy({0})",
    "T": "{0}.T",
    "mT": "{0}.mT",
    "Array.real": "{0}.real",
    "Array.imag": "{0}.imag",
    "view": "{0}.view({1})",
    "to_device": "{0}.to_device({1})",
    "part": "{0}[{1}]",
}
# These give their first operand a new value.
STATEMENTS = {
    **{f"__i{name}__": f"{{0}} {sign}= {{1}}" for name, (sign, _) in ARITHMETIC.items()},
    "__imatmul__": "{0} @= {1}",
    "__setitem__": "{0}[{1}] = {2}",
    "Array.fill": "{0}.fill({1})",
    "Array.sort": "{0}.sort({keywords})",
}
# These may return the very object that they are given, which a later statement would then change.
ALIASING = {"asarray", "astype", "to_device"}
IMPORTS = "import copy\nimport hashlib\n\nimport ml_dtypes\nimport numpy as np\n\nimport isobit as ib\n"
DTYPE_NAMES = {dtype: f"ib.{dtype}" for dtype in DTYPES}
PERIODS = (1, 2, 3, 7, 13, 61)


def text(argument):
    kind = type(argument)
    if kind is Ref:
        return f"v{argument.number}"
    if kind is tuple:
        return f"({', '.join(map(text, argument))}{',' * (len(argument) == 1)})"
    if kind is list:
        return f"[{', '.join(map(text, argument))}]"
    if kind is float and not math.isfinite(argument):
        return f"float('{argument}')"
    if kind is complex:
        return f"complex({text(argument.real)}, {text(argument.imag)})"
    if kind is slice:
        ends = ["" if end is None else str(end) for end in (argument.start, argument.stop, argument.step)]
        return ":".join(ends).removesuffix("" if ends[2] else ":")
    if kind is np.ndarray:
        return literal(argument)
    if isinstance(argument, np.dtype):
        return DTYPE_NAMES[argument]
    return "device" if argument is DEVICE else "..." if argument is ... else repr(argument)


def key_text(key):
    return ", ".join(map(text, key)) or "()"


def literal(x):
    """An expression with the bits of a NumPy array."""
    flat = x.ravel()
    for period in PERIODS:
        if flat.size > 2 * period and np.resize(flat[:period], flat.size).tobytes() == flat.tobytes():
            return f"np.resize({literal(flat[:period])}, {x.shape})"
    dtype = "ml_dtypes.bfloat16" if x.dtype == BFLOAT16 else f"np.{x.dtype}"
    if x.dtype in COMPLEX or (x != x).any():
        bits = words(flat).ravel()
        return f"np.array([{', '.join(map(hex, bits))}], np.{bits.dtype}).view({dtype}).reshape({x.shape})"
    return f"np.array({text(x.tolist())}, {dtype})" if x.size else f"np.zeros({x.shape}, {dtype})"


def call_lines(target, call, is_last_use=False):
    name, arguments = call.name, call.arguments
    parts = [text(argument) for argument in arguments]
    if name in ("__getitem__", "__setitem__") or name.startswith("at."):
        parts[1] = key_text(arguments[1])
    keywords = [f"{key}={text(x)}" for key, x in call.keywords.items()]
    if name in STATEMENTS:
        start = parts[0] if is_last_use else f"{parts[0]}[...]"
        return [f"{target} = {start}", STATEMENTS[name].format(target, *parts[1:], keywords=", ".join(keywords))]
    if name in EXPRESSIONS:
        expression = EXPRESSIONS[name].format(*parts)
    elif name.startswith("Array."):
        expression = f"{parts[0]}{name.removeprefix('Array')}({', '.join([*parts[1:], *keywords])})"
    else:
        expression = f"ib.{name}({', '.join([*parts, *keywords])})"
    return [f"{target} = {expression}{'[...]' * (name in ALIASING)}"]


def input_text(data, step):
    sharing = ", copy=device != 'cpu'" * step.is_shared
    array = f"ib.asarray({data}, device=device{sharing})"
    if step.order:
        array = f"ib.permute_dims({array}, {tuple(map(step.order.index, range(len(step.order))))})"
    return f"{array}[{key_text(step.key())}]" if step.cuts else array


def indented(lines):
    return [f"    {line}" for line in lines]


def recording(program):
    """Lines that leave each output, still lazy, in its variable. They take the data of input i from `xi`."""
    last_uses = {operand: number for number, step in program.steps.items() for operand in step.operands}
    for output in program.outputs:
        last_uses.pop(output, None)
    lines, alive = [], set()
    for number, step in program.steps.items():
        alive.add(number)
        if type(step) is Input:
            if not program.is_replayed:
                lines.append(f"v{number} = {input_text(f'x{number}', step)}")
            continue
        spent = [operand for operand in dict.fromkeys(step.operands) if last_uses.get(operand) == number]
        own = call_lines(f"v{number}", step, bool(spent) and spent[0] == step.operands[0])
        lines += own if step.stream is None else [f"with ib.options(stream=streams[{step.stream}]):", *indented(own)]
        if spent:
            lines.append(f"del {variables(spent)}")
            alive.difference_update(spent)
        if evaluated := [each for each in step.then_evaluates if each in alive]:
            lines.append(f"ib.eval({variables(evaluated)})")
    if program.is_replayed:
        lines = replaying(program, lines)
    if any(type(step) is Call and step.stream is not None for step in program.steps.values()):
        lines.insert(0, "streams = ib.Stream(device), ib.Stream(device)")
    return lines


def replaying(program, lines):
    """The trace sees other data than the replay that is checked."""
    inputs = {number: step for number, step in program.steps.items() if type(step) is Input}
    zeros, data = (
        ", ".join(input_text(form.format(number), step) for number, step in inputs.items())
        for form in ("np.zeros_like(x{})", "x{}")
    )
    outputs = f"[{variables(program.outputs)}]"
    function = ["@ib.compile", f"def function({variables(inputs)}):", *indented([*lines, f"return {outputs}"])]
    return [*function, f"given = [{zeros}]", "function(*given)", f"given = [{data}]", f"{outputs} = function(*given)"]


def variables(numbers):
    return ", ".join([f"v{number}" for number in numbers])


def running(program):
    """Lines that leave each output in its variable as a NumPy array."""
    lines = recording(program)
    if program.together > 1:
        lines.append(f"ib.eval({variables(program.outputs[: program.together])})")
    return lines + [f"v{number} = np.array(v{number})" for number in program.outputs]


def reproducer(program, device, options):
    """A script that needs nothing of the tests, and fails unless the outputs have the models' bits."""
    lines = [IMPORTS, f"device = {str(device)!r}"]
    lines += [f"x{number} = {literal(step.stored())}" for number, step in program.steps.items() if type(step) is Input]
    lines += [f"with ib.options({', '.join(f'{name}={x!r}' for name, x in options.items())}):"]
    lines += indented(running(program))
    for number in program.outputs:
        x, v = program.steps[number].value, f"v{number}"
        lines.append(f"assert ({v}.shape, {v}.dtype.name) == {x.shape, x.dtype.name}")
        if x.size <= 16:
            lines.append(f"assert {v}.tobytes() == {literal(x)}.tobytes(), {v}")
        else:
            lines.append(
                f"assert hashlib.sha256({v}.tobytes()).hexdigest() == '{hashlib.sha256(x.tobytes()).hexdigest()}'"
            )
    return "\n".join(lines) + "\n"

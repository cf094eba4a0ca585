"""The kinds of statement. Each takes a Draft, and gives the text of one.

Names tell what they hold: `x3` is an array of two axes, `s3` an array of none, `n3` writable NumPy memory, `r3` a
read-only NumPy array, and `f3` a compiled function.
"""

import re
import textwrap

from .model import Unspecified, require_specified

#: Each with its weight, and what it needs of the device.
MOVES = {}
#: Those that change at most one thing, so that they can be tried again after a MemoryError.
ATOMIC = []


def move(weight, needs=None, is_atomic=False):
    def register(function):
        MOVES[function] = weight, needs
        if is_atomic:
            ATOMIC.append(function)
        return function

    return register


def block(head, *statements):
    """A function's body updates the sequence's own names."""
    body = "\n".join(statements)
    names = sorted(set(re.findall(r"\b[xsnr]\d+(?=.* [+*]?= )|\brate(?= = )", body)))
    if "def " in head and names:
        body = f"global {', '.join(names)}\n{body}"
    return f"{head}\n{textwrap.indent(body, '    ')}"


def numpy_values(d):
    (rows, columns), first = d.shape, d.number()
    return f"np.arange({first}, {first + rows * columns}).reshape({rows}, {columns})"


def rows_of(d, x, is_in_range=True):
    count = d.shape_of(x)[0]
    rows = [d.rng.randrange(count) for _ in range(d.rng.randint(1, 3))]
    if not is_in_range:
        rows[d.rng.randrange(len(rows))] = count + d.number()
    return rows


def element_of(d, x):
    return f"{x}[{', '.join(str(d.rng.randrange(size)) for size in d.shape_of(x))}]"


def slice_of(d, x):
    row = d.rng.randrange(d.shape_of(x)[0])
    return x + d.rng.choice([f"[{row}:]", f"[{row}:{row + 1}]", f"[:{row + 1}]", "[:, ::2]", "[::-1]", "[:, :]"])


@move(2, is_atomic=True)
def create(d):
    return f"{d.new('x')} = " + d.rng.choice([f"ib.asarray({numpy_values(d)})", f"ib.full({d.shape}, {d.number()})"])


@move(3, is_atomic=True)
def compute(d):
    x = d.old("x")
    value = d.rng.choice([f"{x} + {d.operand(x)}", f"{x} * 3 - {d.operand(x)}", f"ib.sort({x} * -1)"])
    return f"{d.rng.choice([x, d.new('x')])} = {value}"


@move(1, is_atomic=True)
def gather(d):
    x = d.old("x")
    return f"{d.new('x')} = {x}[ib.asarray({rows_of(d, x)})]"


@move(3, is_atomic=True)
def keep_a_slice(d):
    x = d.old("x")
    return f"{d.new('x')} = {d.rng.choice([slice_of(d, x), slice_of(d, x), x + '.T'])}"


@move(2, is_atomic=True)
def keep_a_scalar(d):
    x = d.old("x")
    return f"{d.new('s')} = {d.rng.choice([element_of(d, x), f'ib.sum({x})'])}"


@move(1.5, is_atomic=True)
def keep_a_numpy_view(d):
    return f"{d.new('r')} = np.asarray({d.old('x')})"


@move(1)
def drop(d):
    return f"del {d.old(d.rng.choice('xxsnrf'))}"


@move(3, is_atomic=True)
def update(d):
    x = d.old("x")
    return f"{x} {d.rng.choice('++*')}= {d.operand(x)}"


@move(4, is_atomic=True)
def store(d):
    x = d.old("x")
    rows = rows_of(d, x)
    place = d.rng.choice([element_of(d, x), slice_of(d, x), f"{x}[{rows}]", f"{x}[ib.asarray({rows})]"])
    return f"{place} {d.rng.choice(['=', '=', '+='])} {d.scalar()}"


@move(1, is_atomic=True)
def store_its_own_elements(d):
    x = d.old("x")
    return d.rng.choice([f"{x}[1:] = {x}[:-1]", f"{x}[0] = {x}[-1]", f"{x}[...] = {x}[::-1]"])


@move(1)
def swap(d):
    x = d.old("x")
    a, b = d.rng.choice([(element_of(d, x), element_of(d, x)), (f"{x}[0]", f"{x}[-1]")])
    return f"{a}, {b} = {b}, {a}"


@move(1.5, is_atomic=True)
def store_out_of_range(d):
    x = d.old("x")
    return f"{x}[ib.asarray({rows_of(d, x, False)})] = {d.scalar()}"


@move(0.4)
def keep_a_history(d):
    x, total = d.old("x"), d.new("s")
    step = d.rng.choice([f"{x} += 1", f"{x} = {x} + 1", f"{x} = {x} * 3; ib.eval({x})", f"increment({x})"])
    summary = d.rng.choice([f"ib.sum({x})", element_of(d, x)])
    loop = block("for _ in range(9):", step, f"history.append({summary})")
    return f"history = []\n{loop}\n{total} = history[{d.rng.randrange(9)}] + history[0]"


@move(0.5)
def lose_a_store(d):
    x = d.old("x")
    statements = [f"{x}[0][0] = 5", f"increment({x}[:1])", f"ib.compile(increment)({x}[:1])"]
    return block("@refused\ndef _():", d.rng.choice([*statements, block(f"for row in {x}:", "row += 1")]))


@move(4, is_atomic=True)
def launch_a_kernel(d):
    x = d.old("x")
    rows = f"ib.asarray({rows_of(d, x, d.rng.random() < 0.7)})"
    return d.rng.choice(
        [f"increment({x})", f"{d.new('s')} = add_twice({x}, {d.alike(x)})", f"add_to_rows({x}, {rows})"]
    )


@move(0.3)
def launch_a_kernel_with_a_setting(d):
    return f"settings['step'] = {d.rng.randint(1, 2)}\nadd_step({d.old('x')})"


def capture(d):
    return d.rng.choice(["rate", "box.rate", "table['rate']", f"ib.sum({d.old('x')})", element_of(d, d.old("x"))])


@move(2)
def define_a_compiled_function(d):
    choices = [
        "a += b",
        f"a += {capture(d)}",
        f"b *= {capture(d)}",
        "increment(a)",
        "add_twice(a, b)",
        "a[0] = b[-1]",
        "a[rows] = 7",
        "b[rows - 1] = 8",
        "b = ib.sort(b * -1)",
        "ib.copy_to(a, b * 2)",
    ]
    result = d.rng.choice(["a + b", "a[:1] * 2", f"b * {capture(d)}"])
    body = textwrap.indent("\n".join([*d.rng.sample(choices, d.rng.randint(0, 3)), f"return {result}"]), "    ")
    return f"@ib.compile\ndef {d.new('f')}(a, b, rows):\n{body}"


@move(10, is_atomic=True)
def call_a_compiled_function(d):
    # The same arguments as before make it a replay.
    x = d.again("first", lambda: d.old("x", prefers=lambda array: array.is_shared or d.rng.random() < 0.3))
    y = d.again(x, lambda: d.alike(x))
    row = d.rng.randrange(d.shape_of(x)[0]) if d.rng.random() < 0.75 else d.shape_of(x)[0] + d.number()
    return f"{d.rng.choice([d.new('x') + ' = ', ''])}{d.old('f')}({x}, {y}, ib.asarray([{row}]))"


@move(3)
def change_a_captured_number(d):
    require_specified(d.has("f"))
    return f"{d.rng.choice(['rate', 'box.rate', 'table[' + repr('rate') + ']'])} = {d.number()}"


@move(1.5, needs="numpy", is_atomic=True)
def export_to_numpy(d):
    return f"{d.new('n')} = np.from_dlpack({d.old('x')})"


@move(2, needs="imports")
def import_from_numpy(d):
    if d.has("n") and d.rng.random() < 0.5:
        return f"{d.new('x')} = ib.from_dlpack({d.old('n')})"
    memory = d.new("n")
    return f"{memory} = {numpy_values(d)}\n{d.new('x')} = ib.from_dlpack({memory})"


@move(1.5, needs="sharing", is_atomic=True)
def share_with_itself(d):
    return f"{d.new('x')} = ib.from_dlpack(foreign({d.old('x')}))"


@move(2, needs="numpy")
def write_through_numpy(d):
    return f"{d.old('n')}[{d.rng.choice(['0', '-1', '...'])}] += {d.number()}"


@move(2.5, is_atomic=True)
def copy_to(d):
    x = d.old("x", prefers=lambda array: array.is_shared)
    return f"ib.copy_to({x}, {d.rng.choice([d.operand(x), f'{x}[::-1]', f'{x} + {d.operand(x)}'])})"


@move(2, is_atomic=True)
def evaluate(d):
    return (
        f"ib.eval({', '.join(d.old(d.rng.choice('xxs') if d.has('s') else 'x') for _ in range(d.rng.randint(1, 3)))})"
    )


@move(3, is_atomic=True)
def read(d):
    return f"see({d.old(d.rng.choice('xxxsnr'))})"


@move(1)
def synchronize(d):
    return d.rng.choice(["ib.synchronize()", "ib.synchronize()", "ib.release_memory()"])


@move(5)
def run_short_of_memory(d):
    step = d.rng.choice([1, 2]) * max(256, 8 * d.shape[0] * d.shape[1])
    return block(f"for attempt in attempts({step}):", block("with attempt:", d.draw_among(ATOMIC)))


@move(1.5)
def work_on_another_thread(d):
    choices = [update, store, store_out_of_range, launch_a_kernel, call_a_compiled_function, evaluate, read]
    statements = []
    for _ in range(d.rng.randint(1, 3)):
        try:
            statements.append(d.draw_among(choices))
        except Unspecified:
            continue
    return block("@in_thread\ndef _():", *statements or ["pass"])


@move(0.7)
def update_on_two_threads(d):
    x = d.old("x")
    if d.rng.random() < 0.3 and d.shape_of(x)[0] > 1:
        first, second = f"{x}[0] = 1", f"{x}[ib.asarray([1])] = 2"
    else:
        first, second = d.rng.choices([f"{x} += 2", f"increment({x})", f"add_to_rows({x}, ib.asarray([0]))"], k=2)
    loops = [block("for _ in range(3):", each) for each in (first, second)]
    return "\n".join([block("def first():", loops[0]), block("def second():", loops[1]), "together(first, second)"])

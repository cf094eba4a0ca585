"""From a failing sequence to a short script that fails in the same way."""

import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from support.paths import TESTS

from .generate import generate
from .run import LAST_ERRORS, first_failure, predict_all

PRELUDE = """\
# Run it as a file, with tests/ on the path.
import isobit as ib
from fuzz_programs.sequences.harness import expecting, remaining_errors, seen, start

globals().update(start({device!r}, {jit!r}))
ib.options(jit={jit!r}).__enter__()
"""


def script(steps, setting):
    parts = [PRELUDE.format(device=setting.device, jit=setting.jit)]
    for step in steps:
        if step.outcome or step.text == LAST_ERRORS:
            parts.append(f"with expecting({str(step.outcome)[1:-1]}):\n{textwrap.indent(step.text, '    ')}")
        else:
            parts.append(step.text)
    return "\n".join(parts)


def simpler(texts):
    """Without some statements, without a line of one, or without what is around one."""
    for count in (8, 4, 2, 1):
        for first in reversed(range(0, len(texts), count)):
            yield texts[:first] + texts[first + count :]
    for number, text in enumerate(texts):
        lines = text.splitlines()
        plain = [n for n, line in enumerate(lines) if len(lines) > 1 and not re.search(r":$|@|global", line)]
        others = ["\n".join(lines[:n] + lines[n + 1 :]) for n in plain]
        if text.startswith(("for attempt", "@in_thread")):
            others.append(re.sub(r"global .*\n", "", textwrap.dedent("\n".join(lines[2:]))))
        for other in others:
            try:
                compile(other, "", "exec")
            except SyntaxError:
                continue
            yield [*texts[:number], other, *texts[number + 1 :]]


def shrink(steps, setting, fails, seconds):
    deadline, has_shrunk = time.monotonic() + seconds, True
    while has_shrunk:
        has_shrunk = False
        texts = [step.text for step in steps]
        for candidate in simpler(texts[: texts.index(LAST_ERRORS)]):
            if time.monotonic() > deadline:
                return steps
            if (predicted := predict_all(candidate, setting)) and fails(predicted):
                steps, has_shrunk = predicted, True
                break
    return steps


def report(sequence, failure, seconds=60):
    def fails(steps):
        found = first_failure(steps, sequence.setting)
        return found is not None and type(found.error) is type(failure.error)

    steps = shrink(sequence.steps, sequence.setting, fails, seconds)
    return f"# {first_failure(steps, sequence.setting) or failure}\n{script(steps, sequence.setting)}"


def report_crash(sequence, seconds, patience):
    """Each try takes a process, as it must if it may crash or hang."""

    def status(steps):
        with TemporaryDirectory() as folder:
            path = Path(folder, "sequence.py")
            path.write_text(script(steps, sequence.setting))
            command = [sys.executable, "-c", "import runpy, sys; runpy.run_path(sys.argv[1])", path]
            try:
                return subprocess.run(command, cwd=TESTS, capture_output=True, timeout=patience).returncode
            except subprocess.TimeoutExpired:
                return "none in time"

    if not (first := status(sequence.steps)):
        return f"# It does not fail alone.\n{script(sequence.steps, sequence.setting)}"
    steps = shrink(sequence.steps, sequence.setting, lambda each: status(each) == first, seconds)
    return f"# exit status: {first}\n{script(steps, sequence.setting)}"


def require_no_failure(seeds, device):
    for seed in seeds:
        sequence = generate(seed, device)
        if failure := first_failure(sequence.steps, sequence.setting):
            raise AssertionError(f"seed {seed} on {device}:\n{report(sequence, failure)}")

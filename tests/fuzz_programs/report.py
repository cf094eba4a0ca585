"""From a failing program to a short script that fails in the same way."""

import subprocess
import sys

import isobit as ib

from .check import first_failure, settings
from .generate import generate
from .shrink import shrink
from .source import reproducer


def require_no_failure(seeds, device, **size):
    for seed in seeds:
        program = generate(seed, **size)
        if failure := first_failure(program, device, settings(seed, device)):
            raise AssertionError(f"seed {seed} of {size} on {device}:\n{report(program, device, failure)}")


def report(program, device, failure, seconds=60):
    def failure_of(candidate):
        return first_failure(candidate, device, [failure.options])

    def fails(candidate):
        found = failure_of(candidate)
        return found is not None and type(found.error) is type(failure.error)

    smallest = shrink(program, fails, seconds)
    return f"# {failure_of(smallest) or failure}\n{reproducer(smallest, device, failure.options)}"


def report_crash(program, device, runs, seconds, patience):
    """Each try takes a process, as it must if it may crash, hang, or leave a GPU unusable."""

    def status(candidate, options):
        script = reproducer(candidate, device, options).encode()
        try:
            return subprocess.run([sys.executable, "-"], input=script, capture_output=True, timeout=patience).returncode
        except subprocess.TimeoutExpired:
            return "none in time"

    for options in runs:
        if first := status(program, options):
            smallest = shrink(
                program, lambda each, options=options, first=first: status(each, options) == first, seconds
            )
            return f"# exit status: {first}\n{reproducer(smallest, device, options)}"
    return f"# It does not fail alone.\n{reproducer(program, device, runs[0])}"


def is_fatal(failure):
    return isinstance(getattr(failure, "error", None), ib.DeviceError)

"""Runs statements with the model, and then with isobit."""

import functools
import itertools
import linecache
from dataclasses import dataclass

import numpy as np

import isobit as ib

from . import harness, model

NUMBERS = itertools.count()
LAST_ERRORS = "seen.extend(remaining_errors())"


@dataclass(frozen=True)
class Setting:
    device: str
    jit: str
    is_host: bool
    abilities: tuple[str, ...]

    @staticmethod
    def of(device, seed):
        if device == "interp" and seed % 2:
            # Imports are on the CPU, and there kernels store in place. It can interpret too.
            return Setting("cpu", "never", True, ("numpy", "imports", "sharing"))
        if device.startswith("interp"):
            return Setting(device, "auto", True, ("numpy",))
        if device == "cpu":
            return Setting(device, "auto", True, ("numpy", "imports", "sharing"))
        return Setting(device, "auto", False, ("sharing",) if device.startswith(("cuda", "hip")) else ())


@dataclass(frozen=True)
class Step:
    text: str
    #: What it sees, and then its error.
    outcome: list
    may_refuse: bool = False

    @staticmethod
    def closing(names):
        """Collects the errors that are left, and then reads everything."""
        errors = Step(LAST_ERRORS, model.remaining_errors())
        model.world.errors, model.world.of_ended_threads = [], []
        kept = [name for name in names if name[0] in "xsnr" and name[1:].isdigit()]
        return [errors, *(predict(f"see({name})", names) for name in kept)]


@dataclass
class Failure:
    step: Step
    found: list
    error: Exception | None

    def __str__(self):
        return f"{self.step.text!r} gave {self.found}, not {self.step.outcome}" + (
            f" ({str(self.error)!r})" if self.error else ""
        )


@functools.lru_cache(1 << 14)
def code_of(text):
    """Errors name lines, so the text can be looked up like a file's."""
    name = f"<statement {next(NUMBERS)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    return compile(text, name, "exec")


def predict(text, names):
    """Runs a statement with the model. Gives None if it is not valid there."""
    model.world.may_refuse = False
    try:
        with np.errstate(over="ignore"):
            exec(code_of(text), names)
    except (model.Unspecified, NameError, ValueError):
        harness.outcome()
        return None
    except IndexError as error:
        outcome = harness.outcome(error)
        # NumPy's own comes from an index on the host, which fits an array of another shape.
        return Step(text, outcome, model.world.may_refuse) if "out of bounds" not in str(error) else None
    return Step(text, harness.outcome(), model.world.may_refuse)


def predict_all(texts, setting):
    """The steps of these statements and the closing ones, or None if one is not valid."""
    names, steps = model.start(setting.is_host), []
    for text in texts:
        if not (step := predict(text, names)):
            return None
        steps.append(step)
    return steps + Step.closing(names)


def first_failure(steps, setting):
    names = harness.start(setting.device, setting.jit)
    names |= {"seen": harness.seen, "remaining_errors": harness.remaining_errors}
    try:
        with ib.options(jit=setting.jit):
            for step in steps:
                try:
                    exec(code_of(step.text), names)
                except Exception as error:
                    if step.may_refuse and isinstance(error, TypeError):
                        return None
                    if (found := harness.outcome(error)) != step.outcome:
                        return Failure(step, found, error)
                else:
                    if (found := harness.outcome()) != step.outcome:
                        return Failure(step, found, None)
        return None
    finally:
        # The next sequence starts with no memory in use and no error waiting.
        names.clear()
        with ib.options(jit=setting.jit):
            harness.remaining_errors()

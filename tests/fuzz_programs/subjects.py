"""What a campaign can draw. Each finds a seed's first failure, and makes a short script of it."""

from . import check, counters, generate, report
from .loops import Trial
from .sequences import generate as generate_sequences
from .sequences import report as report_sequences
from .sequences import run


class Programs:
    def __init__(self, plan, seed):
        self.plan = plan
        self.program, self.runs = generate.generate(seed, plan.large, plan.moves), check.settings(seed, plan.device)

    def first_failure(self):
        return check.first_failure(self.program, self.plan.device, self.runs)

    def report(self, failure):
        return report.report(self.program, self.plan.device, failure, self.plan.shrink_seconds)

    def report_crash(self):
        plan = self.plan
        return report.report_crash(self.program, plan.device, self.runs, plan.shrink_seconds, plan.patience)


class Sequences:
    def __init__(self, plan, seed):
        self.plan, self.sequence = plan, generate_sequences.generate(seed, plan.device)

    def first_failure(self):
        return run.first_failure(self.sequence.steps, self.sequence.setting)

    def report(self, failure):
        return report_sequences.report(self.sequence, failure, self.plan.shrink_seconds)

    def report_crash(self):
        return report_sequences.report_crash(self.sequence, self.plan.shrink_seconds, self.plan.patience)


class Loops:
    """The source of a kernel is short enough to be its own report."""

    def __init__(self, plan, seed):
        self.device = plan.device
        self.trial = Trial.draw(
            seed, [1, 2, 5, 16, 33, 70] if self.device.startswith("interp") else [1, 5, 70, 600, 3000]
        )

    def first_failure(self):
        return self.trial.difference(self.device)

    def report(self, failure):
        return f"# {failure}, with n = {len(self.trial.arrays[0])} and s = {self.trial.number}\n{self.trial.source}"

    def report_crash(self):
        return self.report("It raises or crashes")


class Counters(Loops):
    def __init__(self, plan, seed):
        self.device = plan.device
        self.trial = counters.Trial.draw(seed, [3, 70, 150] if self.device.startswith("interp") else [70, 3000])

    def report(self, failure):
        return f"# {failure}\n{self.trial.source}"


SUBJECTS = {"ops": Programs, "sequences": Sequences, "loops": Loops, "counters": Counters}

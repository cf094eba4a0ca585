"""The command line of `isobit diff`."""

import argparse
import collections
import contextlib
import sys
from pathlib import Path

from .comparison import Comparison, OtherOps
from .log import Log, LogError
from .pairing import paired
from .report import Report

USAGE = """
usage: isobit diff A B

diff     Names the first op at which two logs of isobit.torch.record part, be they of two runs, or of a batch and a row.
         The status is 0 if they agree, 1 if they differ, and 2 if a log cannot be read."""


def run(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="isobit diff",
        description="Names the first op at which two runs part.",
        epilog="The status is 0 if they agree, 1 if they differ, and 2 if a log cannot be read.",
    )
    parser.add_argument("A", help="a log of isobit.torch.record")
    parser.add_argument("B", help="another")
    paths = parser.parse_args(words)
    try:
        return _diff(paths.A, paths.B)
    except (LogError, OSError) as error:
        print(f"isobit diff: {error}", file=sys.stderr)
        return 2


def _diff(*paths: str) -> int:
    with contextlib.ExitStack() as files:
        a, b = (
            Log(path, files.enter_context(Path(path).open(encoding="utf-8-sig", errors="replace"))) for path in paths
        )
        comparison = Comparison(paired(a.ops, b.ops))
        for log in (a, b):
            # A log must be whole, even past the first difference.
            collections.deque(log.ops, maxlen=0)
    error, finding = a.error or b.error, comparison.finding
    # A run that was killed may have parted from the other before that, which is worth knowing.
    if error is None or (finding is not None and (not isinstance(finding, OtherOps) or finding.rejoins)):
        print("\n".join(Report(comparison, a, b).lines()).encode(errors="backslashreplace").decode())
    if error is not None:
        raise error
    return 0 if finding is None else 1

import argparse
import math
import os
import sys
import tempfile

from . import __doc__ as summary
from .campaign import run
from .subjects import SUBJECTS


def main():
    parser = argparse.ArgumentParser("python -m fuzz_programs", description=summary)
    add = parser.add_argument
    add(
        "--draw",
        choices=SUBJECTS,
        default="ops",
        help="programs of ops, sequences that mix features, or kernels with dependent iterations",
    )
    add("--device", default="interp", help="an interpreter runs each program with fusion on and off")
    add("--programs", type=int, default=1000)
    add("--first-seed", type=int, default=0)
    add("--jobs", type=int, default=1, help="processes")
    add("--seconds", type=float, default=math.inf, help="stop early after this long")
    add("--large", type=float, help="the share of programs with large arrays: 0.01 on an interpreter, else 0.25")
    add("--moves", type=int, help="the most moves of all but a few programs: 6 on an interpreter, else 4")
    add("--patience", type=float, default=120, help="the seconds after which a program counts as hung")
    add("--shrink", type=int, default=4, help="how many failures to shrink and print at the end")
    add("--shrink-seconds", type=float, default=30, help="for each of those")
    plan = parser.parse_args()
    if plan.jobs < 1:
        parser.error("--jobs must be at least 1")
    # Elements take the time on an interpreter, and kernels elsewhere.
    large, moves = (0.01, 6) if plan.device.startswith("interp") else (0.25, 4)
    plan.large, plan.moves = large if plan.large is None else plan.large, plan.moves or moves
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    # These kernels are never needed again, and would push useful ones out of the user's cache.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.setdefault("ISOBIT_CACHE_DIR", cache)
        return 1 if run(plan) else 0


if __name__ == "__main__":
    sys.exit(main())

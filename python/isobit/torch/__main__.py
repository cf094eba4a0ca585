"""`python -m isobit.torch script.py` runs an unchanged script on isobit."""

import argparse
import contextlib
import runpy
import sys
from pathlib import Path

from . import audit, enable, record


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m isobit.torch", description="Runs an unchanged PyTorch script on isobit."
    )
    parser.add_argument("--ordering", help="tree (the default), hopper or inner_tree")
    parser.add_argument("--allow", action="append", default=[], metavar="OP", help="let PyTorch run this op")
    parser.add_argument("--audit", action="store_true", help="list the ops that would be refused, and refuse none")
    parser.add_argument("--record", metavar="LOG", help="write a log of the main thread's ops, for isobit diff")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the script is the name of a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="script ...", help="the script and its arguments")
    return parser


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    if not given.command:
        parser.error("name a script")
    script = given.command[0]
    if not given.is_module and not Path(script).exists():
        parser.error(f"there is no file {script}; for a module, write -m before its name")
    try:
        enable(ordering=given.ordering, allow=given.allow)
    except ValueError as error:
        parser.error(str(error))
    sys.argv = given.command
    with contextlib.ExitStack() as blocks:
        if given.audit:
            blocks.enter_context(audit())
        if given.record is not None:
            blocks.enter_context(record(given.record))
        if given.is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()

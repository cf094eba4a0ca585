"""`python -m isobit.torch script.py` runs an unchanged script on isobit."""

import argparse
import atexit
import contextlib
import dataclasses
import runpy
import sys
import types
from pathlib import Path

from . import Audit, record
from ._enable import enable_with
from ._settings import Settings


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m isobit.torch", description="Runs an unchanged PyTorch script on isobit."
    )
    parser.add_argument("--ordering", help="tree (the default), hopper, ampere or inner_tree")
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
    if not given.is_module and not Path(script).is_file():
        parser.error(f"there is no file {script}; for a module, write -m before its name")
    try:
        settings = Settings.checked(given.ordering, given.allow)
    except ValueError as error:
        parser.error(str(error))
    if given.audit:
        audit = Audit()
        settings = dataclasses.replace(settings, on_refusal=audit.note)
        atexit.register(print, audit, file=sys.stderr)
    enable_with(settings)
    sys.argv = given.command
    with contextlib.ExitStack() as blocks:
        if given.record is not None:
            try:
                blocks.enter_context(record(given.record))
            except OSError as error:
                parser.error(f"cannot write the log: {error}")
        try:
            _run(script, given.is_module)
        except SystemExit as leaving:
            if leaving.code not in (None, 0):
                raise


def _run(script: str, is_module: bool) -> None:
    """The script stays `__main__` to the end, as pickling needs in exit handlers. `runpy.run_path` would undo that."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    if is_module:
        runpy._run_module_as_main(script)  # type: ignore[attr-defined]
        return
    module.__file__, sys.path[0] = str(Path(script).absolute()), str(Path(script).resolve().parent)
    exec(compile(Path(script).read_bytes(), module.__file__, "exec"), vars(module))


if __name__ == "__main__":
    main()

"""The `isobit` command."""

import signal
import sys

from ._core import _run_command
from ._diff import command as diff


def main() -> int:
    # Python would see an interrupt only after the whole run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = sys.argv[1:]
    if words[:1] == ["diff"]:
        return diff.run(words[1:])
    status = _run_command([word.encode(errors="replace").decode() for word in words])
    # The library has printed the usage of its own commands.
    if "--help" in words or "-h" in words:
        print(diff.USAGE)
    elif not words or words[0] not in ("devices", "verify", "digests"):
        print(diff.USAGE, file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())

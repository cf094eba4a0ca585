"""Runs clang-tidy on sources, in the batches of a unity build, so that headers are read once for each batch.

A batch is pasted into one file, because the analyzer and some checks pass over what is only included.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Batch:
    sources: list[Path]
    flags: list[str]

    def size(self) -> int:
        return sum(source.stat().st_size for source in self.sources)


def read_batches(build: Path) -> list[Batch]:
    batches = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file, words = Path(entry["file"]), shlex.split(entry["command"])
        names = re.findall('#include "(.*)"', file.read_text()) if file.parent.name == "Unity" else [file]
        batches.append(Batch([Path(name).resolve() for name in names], words[1 : words.index("-o")]))
    return batches


def paste(sources: list[Path], pasted: Path) -> list[str]:
    """Returns where each line comes from."""
    lines: list[str] = []
    places = []
    for source in sources:
        earlier = {line for line in lines if line.startswith("#include")}
        for number, line in enumerate(source.read_text().splitlines(), 1):
            lines.append(line + "  // NOLINT(readability-duplicate-include)" * (line in earlier))
            places.append(f"{source}:{number}")
    pasted.write_text("\n".join(lines) + "\n")
    return places


def passes(batch: Batch, pasted: Path) -> bool:
    places = paste(batch.sources, pasted)
    folders = [f"-iquote{folder}" for folder in {source.parent for source in batch.sources}]
    tidy = Path(sys.executable).with_name("clang-tidy")
    # The pasted file lies elsewhere, and a folder may have settings of its own.
    settings = subprocess.check_output([tidy, "--dump-config", batch.sources[0], "--"], text=True)
    command: list[str | Path] = [tidy, "--quiet", f"--config={settings}", pasted, "--", *batch.flags, *folders]
    done = subprocess.run(command, capture_output=True, text=True)
    report = re.sub(rf"{re.escape(str(pasted))}:(\d+)", lambda at: places[int(at[1]) - 1], done.stdout + done.stderr)
    print(report, end="", flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("build", type=Path, help="a folder configured with ISOBIT_UNITY")
    parser.add_argument("sources", type=Path, nargs="+")
    given = parser.parse_args()
    wanted = {source.resolve() for source in given.sources}
    batches = [batch for batch in read_batches(given.build) if wanted.intersection(batch.sources)]
    if left_out := wanted.difference(*(batch.sources for batch in batches)):
        sys.exit(f"no target compiles {', '.join(map(str, sorted(left_out)))}")
    # The largest go first, so that the jobs end together.
    batches.sort(key=Batch.size, reverse=True)
    files = [given.build.resolve() / f"batch{number}.cpp" for number in range(len(batches))]
    with ThreadPoolExecutor(given.jobs) as pool:
        results = list(pool.map(passes, batches, files))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()

"""How much of PyTorch's table of ops is covered. Run this file to bring the passage in docs/pytorch.md up to date."""

import re
import textwrap
from pathlib import Path

from opinfo_lists import REFUSED
from opinfo_samples import OPS

MANUAL = Path(__file__).parents[3] / "docs/pytorch.md"
_PASSAGE = re.compile(r"(?<=opinfo_coverage\.py writes the next two paragraphs\. -->\n\n).*?\n\n.*?(?=\n\n)", re.DOTALL)
SHARE = 1 - len(REFUSED) / len(OPS)


def passage():
    counts = (
        f"isobit runs {len(OPS) - len(REFUSED)} of the {len(OPS)} ops in it, or {SHARE:.1%}. It refuses at least one "
        "sample of each of the rest:"
    )
    names = ", ".join(f"`{name}`" for name in sorted(REFUSED)) + "."
    return "\n\n".join(textwrap.fill(each, 150) for each in (counts, names))


def updated_manual():
    text, count = _PASSAGE.subn(passage(), MANUAL.read_text())
    assert count == 1, "docs/pytorch.md has lost the comment that marks the passage"
    return text


if __name__ == "__main__":
    MANUAL.write_text(updated_manual())
    print(passage())

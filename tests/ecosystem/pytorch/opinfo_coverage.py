"""How much of PyTorch's table of ops is covered. Run this file to bring the passage in docs/pytorch.md up to date."""

import re
import textwrap
from pathlib import Path

from opinfo_lists import REFUSED
from opinfo_samples import OPS

MANUAL = Path(__file__).parents[3] / "docs/pytorch.md"
_PASSAGE = re.compile(r"(?<=opinfo_coverage\.py writes the next two paragraphs\. -->\n\n).*?\n\n.*?(?=\n\n)", re.DOTALL)
# FFTs, linear algebra and sparse tensors, by the first part of an op's name or by all of it.
_LEFT_OUT = """
fft istft stft
cholesky cholesky_inverse cholesky_solve geqrf linalg logdet lu lu_solve lu_unpack matrix_exp norm.nuc ormqr pca_lowrank
pinverse qr svd svd_lowrank triangular_solve
sparse to_sparse
"""
COUNTED = {name for name in OPS if {name, name.partition(".")[0]}.isdisjoint(_LEFT_OUT.split())}
SHARE = len(COUNTED - REFUSED) / len(COUNTED)


def passage():
    counts = (
        f"isobit runs {len(OPS) - len(REFUSED)} of the {len(OPS)} ops in it. Leaving out FFTs, linear algebra and "
        f"sparse tensors, it runs {len(COUNTED - REFUSED)} of {len(COUNTED)}, or {SHARE:.1%}. It refuses at least one "
        "sample of each of the rest:"
    )
    names = ", ".join(f"`{name}`" for name in sorted(COUNTED & REFUSED)) + "."
    return "\n\n".join(textwrap.fill(each, 150) for each in (counts, names))


def updated_manual():
    text, count = _PASSAGE.subn(passage(), MANUAL.read_text())
    assert count == 1, "docs/pytorch.md has lost the comment that marks the passage"
    return text


if __name__ == "__main__":
    MANUAL.write_text(updated_manual())
    print(passage())

import re

import pytest
from support.sources import compiled, examples_in


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/migrating.md",
        "docs/indexing.md",
        "docs/reductions.md",
        "docs/statistics.md",
        "docs/products.md",
        "docs/attention.md",
        "docs/convolution.md",
        "docs/sequences.md",
        "docs/pooling.md",
        "docs/linalg.md",
        "docs/compile.md",
        "docs/random.md",
        "docs/kernels.md",
        "docs/kernel-python.md",
        "docs/small-arrays.md",
        "docs/tiles.md",
        "docs/profiling.md",
        "docs/sharing.md",
        "docs/limits.md",
        "docs/files.md",
        "docs/architecture.md",
    ],
)
def test_the_examples_run(page, capsys):
    examples = examples_in(page)
    assert examples
    for number, example in enumerate(examples):
        compiled(example, f"<{page} {number}>")
        assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*  # (.*)$", example, re.MULTILINE)

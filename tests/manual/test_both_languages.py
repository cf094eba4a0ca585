"""Python and C++ have the same functions, apart from those that are listed here with a reason."""

import re

import pytest
from support.paths import ROOT

import isobit as ib

MODULES = {"": ib, "nn": ib.nn, "random": ib.random, "linalg": ib.linalg, "fft": ib.fft, "tile": ib.tile}

ONLY_IN_PYTHON = {
    "they are the syntax of kernels, for which C++ has Kernel and lang.h": "kernel Static grid unrolled",
    "DLPack is a protocol of Python's, and C++ has wrap": "from_dlpack",
    "it is a namespace in C++, so the function is tiled": "tile",
    "the standard repeats them in linalg": "linalg.matmul linalg.matrix_transpose linalg.tensordot linalg.vecdot",
}
ONLY_IN_CPP = {
    "Python has asarray, DLPack and copy.copy for them": "from_bytes from_scalars wrap share is_shared snapshot",
    "Python's load reads every format": "load_safetensors load_safetensors_metadata",
    "they are classes in Python": "options profile",
    "they are attributes, methods or operators in Python": (
        "dtype_of itemsize name to_string transpose tiled "
        "tile.layout_of tile.picture tile.svg tile.to_string tile.transpose"
    ),
    "Python's array functions of these names take tiles": "tile.expand_dims tile.permute_dims",
    "a keyword chooses them in Python": (
        "nn.attention_with_lse nn.max_pool_with_indices nn.adaptive_max_pool_with_indices linalg.qr_triangle"
    ),
    "they are LAPACK's forms, which Python has through isobit.torch": (
        "linalg.packed_qr linalg.householder_product linalg.apply_reflectors"
    ),
}


def python_functions():
    return {
        f"{space}.{name}".lstrip(".")
        for space, module in MODULES.items()
        for name in getattr(module, "__all__", dir(module))
        if not name.startswith("_")
        and callable(value := getattr(module, name))
        and not isinstance(value, type | ib.DType)
    }


def cpp_functions():
    """The headers are formatted, so only what stands directly in a namespace starts in the first column."""
    found = set()
    for header in (ROOT / "include/isobit").glob("*.h"):
        # These only declare classes.
        text, spaces = re.sub(r"namespace \w+ \{\n(?:(?:class|struct) \w+;\n)+\}.*", "", header.read_text()), []
        for line in text.splitlines():
            if opened := re.match(r"namespace ([\w:]+) \{", line):
                spaces.append(opened[1])
            elif line.startswith("}  // namespace"):
                spaces.pop()
            elif declared := re.match(r"ISOBIT_\w+\((\w+)|(?:[\w:<>,&*]+ )+(\w+)\(", line):
                space = "::".join(spaces).removeprefix("isobit").removeprefix("::")
                if space in MODULES:
                    found.add(f"{space}.{declared[1] or declared[2]}".lstrip("."))
    return found


@pytest.mark.parametrize(
    ("own", "other", "exceptions"),
    [(python_functions, cpp_functions, ONLY_IN_PYTHON), (cpp_functions, python_functions, ONLY_IN_CPP)],
)
def test_a_function_is_in_both_languages(own, other, exceptions):
    assert own() - other() == set(" ".join(exceptions.values()).split())

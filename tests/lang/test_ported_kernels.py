"""What code that comes from NumPy or Numba does in a kernel, against the same function in plain Python."""

import dataclasses

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib

pytestmark = pytest.mark.exhaustive_on_opencl


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(1, 256, shape).astype(dtype)


def agree(function, device, *arguments):
    theirs, ours = [x.copy() for x in arguments], [ib.asarray(x, device=device) for x in arguments]
    ib.kernel(function)(*ours)
    function(*theirs)
    for own, wanted in zip(ours, theirs, strict=True):
        assert_same_bits(own, wanted)


def refused(function, kind, words, *arguments):
    with pytest.raises(kind, match=words) as caught:
        ib.kernel(function)(*arguments)
    assert f"{__file__}, line" in str(caught.value)


def fills(x, y, scale, shift):
    y[:, 0] = scale
    x[:] = y
    y.fill(x[1, 1])
    x += shift
    y -= scale[:, None]
    scale *= 2


def test_arrays_of_any_size_are_filled_and_copied_whole(device):
    agree(fills, device, numbers(1100, 2), numbers(1100, 2) + 1, numbers(1100), numbers(1, 2))


@pytest.mark.parametrize("size", [0, 2, 4])
def test_a_copy_of_another_shape_changes_nothing(size):
    def copy(x, y):
        x[:] = y

    x = ib.zeros(3)
    refused(copy, IndexError, "out of range", x, ib.ones(size))
    assert x.tolist() == [0, 0, 0]


def hashes(pixels, cells, out):
    for i in range(len(out)):
        out[i, 0] = pixels[i] @ (77, 150, 29)
        out[i, 1] = np.multiply((1, 2, 3), pixels[i]).sum()
        out[i, 2] = (cells[i] * [73856093, 19349663]).sum()


def test_a_tuple_of_integers_widens_narrower_ones(device):
    agree(hashes, device, numbers(9, 3, dtype=np.uint8), numbers(9, 2, dtype=np.int32), np.zeros((9, 3), np.int64))


def sums(x, out):
    for i in range(len(x)):
        total, least = np.zeros(2), np.full(2, 0.1)
        for j in range(i):
            total[0] += x[j, 0]
            total += x[j]
            least[1] = min(least[1], x[j, 1])
        out[i] = total + least + np.identity(2)[0] / 3 + np.ones(2) / 7


def test_numpys_arrays_are_float64_beside_float64():
    agree(sums, "cpu", numbers(9, 2, dtype=np.float64) / 3000, np.zeros((9, 2)))
    assert ib.kernel(make_zeros)(ib.zeros(1)).dtype == ib.float32


def make_zeros(x):
    return np.zeros(len(x))


def spellings(m, out):
    for i in range(len(m)):
        row = np.copy(m[i, 0])
        out[i] = np.diag(row) @ np.transpose(m[i]) + np.diag(m[i]) + np.flip(row) + np.amax(row) - np.amin(row)
        out[i, 0, 0] = np.linalg.norm(row, 1) + np.linalg.norm(row, ord=np.inf)
        out[i, 1] = [a * b for a, b in zip(m[i, 1], m[i, 2], strict=False)]
        out[i, 2] = np.round(np.linalg.svd(np.diag(row), compute_uv=False))


def test_numpys_spellings(device):
    agree(spellings, device, numbers(5, 3, 3), numbers(5, 3, 3))


class Stack:
    def __init__(self):
        self.items, self.count = np.zeros(8, np.int32), 0

    def __len__(self):
        return self.count

    def push(self, item):
        self.items[self.count] = item
        self.count += 1

    def pop(self):
        self.count -= 1
        return self.items[self.count]


def fibonacci(x):
    for i in range(len(x)):
        stack = Stack()
        stack.push(x[i])
        x[i] = 0
        while stack:
            n = stack.pop()
            if n < 2:
                x[i] += n
            else:
                stack.push(n - 1)
                stack.push(n - 2)


def test_an_object_decides_its_own_truth(device):
    agree(fibonacci, device, np.arange(8, dtype=np.int32))


@dataclasses.dataclass
class Material:
    name: str
    density: float
    colour: tuple


def test_a_run_time_index_picks_an_object(device, capsys):
    materials = [Material("ice", 0.5, (1, 2)), Material("lead", 11.0, (3, 4))]

    @ib.kernel
    def weigh(kinds, given, out):
        for i, kind in enumerate(kinds):
            print(materials[kind].name, [i, kind])
            out[i] = materials[kind].density * given[kind].colour[1]

    kinds, out = ib.asarray([1, 0], device=device), ib.zeros(2, device=device)
    weigh(kinds, materials, out)
    assert (out.tolist(), capsys.readouterr().out) == ([44, 1], "lead [0, 1]\nice [1, 0]\n")
    materials[0].density = 4.0
    weigh(kinds, materials, out)
    assert out.tolist() == [44, 8]


def swaps_rows(m):
    m[[0, 1]] = m[[1, 0]]


def names_rows(m):
    rows = [k + 1 for k in range(1)] + [0]
    m[rows] = 0


def extends(m):
    first = second = [m[0, 0]]
    second += [m[0, 1]]
    m[0, 0] = len(first)


def swaps_arrays(m):
    a, b = m, np.zeros(m.shape)
    for _ in range(3):
        b[0, 0] = a[0, 0]
        a, b = b, a


def reads_index(m):
    k = 0
    for k in range(len(m)):
        if m[k, 0] > 0:
            break
    m[0, 0] = k


def passes_out(m):
    np.sum(m[0], out=m[1])


def picks_stack(m):
    return (Stack(), Material("ice", 0.5, ()))[int(m[0, 0])]


@pytest.mark.parametrize(
    ("function", "size", "kind", "words"),
    [
        (swaps_rows, 2, SyntaxError, "or a list, which in NumPy picks several rows"),
        (names_rows, 2, SyntaxError, "or a list, which in NumPy picks several rows"),
        (extends, 2, SyntaxError, "a list that changes"),
        (swaps_arrays, 2, SyntaxError, "stack them"),
        (swaps_arrays, 99, TypeError, "stack them"),
        (reads_index, 2, NameError, "assign it there to a name from before the loop"),
        (passes_out, 2, TypeError, "np.sum: in a kernel, it got an unexpected keyword argument 'out'"),
        (picks_stack, 2, SyntaxError, "not dataclasses of one class"),
    ],
)
def test_a_refusal_gives_a_way_out(function, size, kind, words):
    refused(function, kind, words, ib.zeros((size, size)))

"""einsum: NumPy's meaning, and an order of contraction that follows from the subscripts."""

import numpy as np
import pytest
from oracles import products
from support.arrays import BFLOAT16, assert_same_bits, mixed_magnitudes

import isobit as ib

SIZES = dict(zip("ijklAB", (3, 4, 5, 2, 2, 3), strict=True))


def operands_for(subscripts, dtype):
    rng = np.random.default_rng(0)
    terms = subscripts.split("->")[0].split(",")
    return [mixed_magnitudes(rng, [SIZES[label] for label in term], dtype) for term in terms]


def test_random_subscripts_mean_what_they_do_in_numpy():
    rng = np.random.default_rng(1)
    for _ in range(150):
        terms, operands = [], []
        for _ in range(rng.integers(1, 5)):
            labels = list(rng.choice(list(SIZES), rng.integers(0, 4)))
            thinned = {label: 1 if rng.random() < 0.15 else SIZES[label] for label in labels}
            shape = [thinned[label] for label in labels]
            if rng.random() < 0.3:
                at = rng.integers(len(labels) + 1)
                labels.insert(at, "...")
                shape[at:at] = [(), (2,), (3, 1), (3, 2)][rng.integers(4)]
            terms.append(labels)
            operands.append(rng.integers(-9, 9, shape))
        subscripts = ", ".join(map("".join, terms))
        if rng.random() < 0.6:
            kept = [label for label in sorted({*np.concatenate([[], *terms])} - {"..."}) if rng.random() < 0.5]
            subscripts += " -> " + "".join(rng.permutation([*kept, "..."]))
        result = ib.einsum(subscripts, *(ib.asarray(x, device="interp") for x in operands))
        assert_same_bits(result, np.asarray(np.einsum(subscripts, *operands)), subscripts)


@pytest.mark.parametrize(
    ("subscripts", "dtype", "ordering"),
    [
        ("ij,jk,k->i", np.float32, "tree"),
        ("iA,jB,ijk,kl->BAl", np.float32, "tree"),
        ("iik,kjl,lj->", np.float64, "tree"),
        ("ijk,i,j->ji", np.complex64, "tree"),
        ("lij,lkj,kA->liA", BFLOAT16, "hopper"),
    ],
)
@pytest.mark.slow_on_opencl
def test_the_bits_are_the_models(device, subscripts, dtype, ordering):
    operands = operands_for(subscripts, dtype)
    result = ib.einsum(subscripts, *(ib.asarray(x, device=device) for x in operands), ordering=ordering)
    assert_same_bits(result, np.asarray(products.einsum(subscripts, *operands, ordering=ordering)))


def test_the_order_follows_from_the_subscripts():
    a, b, v = (ib.asarray(x, device="interp") for x in operands_for("ij,jk,k", np.float32))
    assert_same_bits(ib.einsum("ij,jk,k", a, b, v), a @ (b @ v))
    assert_same_bits(ib.einsum("ij,kl,jk", a, b.T, b), (a @ b) @ b.T)
    for count in (1, 50):
        batch = ib.broadcast_to(a, (count, 3, 4))
        assert_same_bits(ib.einsum("...ij,jk,kl", batch, b, b.T)[0], (a @ b) @ b.T)
        assert_same_bits(ib.einsum("Aij,jk,kl->Ail", batch, b, b.T)[0], (a @ b) @ b.T)


def test_dtypes_and_empty_axes():
    small = ib.full((3, 3), 100, dtype=ib.int8, device="interp")
    assert ib.einsum("ii", small).item() == 44
    assert ib.einsum("ij,jk,kl->", small, small, small, dtype=ib.int32).item() == 81 * 100**3
    assert ib.einsum("ij,ij->ij", small, small, dtype=ib.int32)[0, 0].item() == 100**2
    assert ib.einsum("ij,j->", small > 0, small[0] > 0).item() is True
    assert ib.einsum("ij,jk", small, ib.astype(small, ib.float16)).dtype == ib.float16
    assert ib.einsum("ij,jk", small[:, :0], small[:0]).tolist() == [[0] * 3] * 3
    assert ib.einsum("ii,jk->ik", small[:0, :0], small).shape == (0, 3)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "2 operands, and there are 1"),
        ("i", [], "there are 0"),
        ("ij", [(2,)], r"does not fit the shape \(2,\)"),
        ("ijk...", [(2, 2)], "does not fit"),
        ("i1", [(2, 2)], "cannot read 'i1'"),
        ("...i...", [(2, 2)], "at most one"),
        ("i->i->i", [(2,)], "cannot read"),
        ("ii", [(2, 1)], "diagonal"),
        ("ij,jk", [(2, 3), (4, 2)], "'j' has the sizes 3 and 4"),
        ("...,...", [(2,), (3,)], "under '...' has the sizes 2 and 3"),
        ("...i->i", [(2, 2)], "no place"),
        ("i->ii", [(2,)], "repeats 'i'"),
        ("i->j", [(2,)], "'j', or no operand has it"),
    ],
)
def test_bad_subscripts_are_explained(subscripts, shapes, message):
    with pytest.raises(ValueError, match=f"einsum: .*{message}"):
        ib.einsum(subscripts, *map(ib.ones, shapes))


def test_operands_are_arrays():
    with pytest.raises(TypeError, match=r"einsum: takes isobit arrays.* ndarray"):
        ib.einsum("i", np.ones(2))

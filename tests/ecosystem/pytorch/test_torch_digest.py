import copy
import dataclasses
import hashlib
import struct

import numpy as np
import pytest
import torch
import transformers

import isobit as ib
import isobit.torch
from isobit.torch import digest

DTYPES = sorted({each for each in vars(torch).values() if isinstance(each, torch.dtype)}, key=str)
QUANTIZED = {torch.qint8, torch.qint32, torch.quint8, torch.quint4x2, torch.quint2x4}


def sha256(label, contents):
    return hashlib.sha256(label.encode() + b"\n" + contents).digest()


def test_the_definition_and_a_golden_value(torch_device):
    nest = {"w": torch.arange(6.0, device=torch_device).reshape(2, 3), "more": [7, 0.5, None, True]}
    more = [("int", b"0x7"), ("float", struct.pack("<d", 0.5)), ("none", b""), ("bool", b"\1")]
    entries = [
        sha256("str", b"w") + sha256("tensor float32 [2, 3]", struct.pack("<6f", *range(6))),
        sha256("str", b"more") + sha256("sequence", b"".join(sha256(*each) for each in more)),
    ]
    assert digest(nest) == sha256("mapping", b"".join(sorted(entries))).hex()
    assert digest(nest) == "1aeb7c3bf57826e103fa629e02f6efdc440c044c0e0f4974a63041f723e6fbb9"


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dtype_with_any_strides(torch_device):
    for dtype in set(DTYPES) - QUANTIZED:
        raw = np.random.default_rng(0).integers(0, 2 if dtype == torch.bool else 256, (4, 6, dtype.itemsize), np.uint8)
        x = torch.tensor(raw, device=torch_device).view(dtype)[..., 0]
        for view, expected in [(x.T[::2], raw.transpose(1, 0, 2)[::2]), (x[1, 2], raw[1, 2]), (x[:0], raw[:0])]:
            label = f"tensor {str(dtype).removeprefix('torch.')} {list(view.shape)}"
            assert digest(view) == sha256(label, expected.tobytes()).hex(), label


def test_how_a_tensor_is_held_does_not_count(torch_device):
    z = torch.tensor([[1 + 2j, 3 - 4j]] * 2, dtype=torch.complex128, device=torch_device)
    assert digest(z.conj()) == digest(z.conj().resolve_conj()) != digest(z)
    assert digest(z.conj().imag) == digest(-z.imag)
    assert digest(z[0].expand(2, 2)) == digest(torch.nn.Parameter(z)) == digest(z.cpu().numpy()) == digest(z)
    assert digest(ib.asarray(z.cpu().numpy())) == digest(z)
    with isobit.torch.mode():
        inside = digest([z, z.real.to(torch.bfloat16)])
    assert inside == digest([z, z.real.to(torch.bfloat16)])


@pytest.mark.filterwarnings("ignore")
def test_all_that_differs_has_another_digest():
    x, nan = torch.zeros(6), torch.tensor([0x7FC00000, 0x7FC00001], dtype=torch.int32).view(torch.float32)
    eye = torch.eye(2)
    nests = [
        *(x, -x, x.view(2, 3), x.view(3, 2), x.view(torch.int32), nan[0], nan[1], torch.tensor(1)),
        *([x], [[x]], [x, x], [[x], x], [x, [x]], {"a": x}, {"b": x}, {"a": 1, "b": 2}, {"a": 2, "b": 1}),
        *([], {}, set(), None, "", b"", 0, 0.0, -0.0, 0j, False, "0", 2**64, ["ab", "c"], ["a", "bc"], torch.int8),
        *(eye, eye.to_sparse(), (2 * eye).to_sparse(), eye.to_sparse_csr(), eye.to_sparse_csc()),
        *(torch.quantize_per_tensor(x, scale, 0, dtype) for scale in (0.5, 0.25) for dtype in QUANTIZED),
        torch.quantize_per_channel(eye, torch.ones(2), torch.zeros(2, dtype=torch.int64), 0, torch.qint8),
        torch.nested.nested_tensor([x[:2], x[:4]]),
        torch.nested.nested_tensor([x[:4], x[:2]], layout=torch.jagged),
    ]
    assert len(set(map(digest, nests))) == len(nests)


def test_modules_optimizers_and_outputs(torch_device):
    config = transformers.GPT2Config(vocab_size=11, n_layer=1, n_embd=8, n_head=2, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).to(torch_device).eval()
    ids, optimizer = torch.tensor([[1, 2, 3]], device=torch_device), torch.optim.AdamW(model.parameters())
    before, output = digest(model), model(ids)
    assert before == digest(model.state_dict()) == digest(copy.deepcopy(model).cpu())
    assert digest(model.parameters()) == digest(tuple(model.parameters()))
    assert digest(output) == digest(dict(reversed(model(ids).items()))) != digest({"logits": output.logits})

    model.transformer.h[0] = torch.compile(model.transformer.h[0], backend="eager")
    compiled = torch.compile(model, backend="eager")
    assert digest(compiled) == digest(compiled.state_dict()) == before

    unused = digest(optimizer)
    output.logits.sum().backward()
    optimizer.step()
    assert digest(optimizer) == digest(optimizer.state_dict()) != unused
    assert digest(model) != before


def test_a_dataclass_is_a_mapping_of_its_fields():
    state = dataclasses.make_dataclass("State", ["step", "weights"])(np.int64(3), torch.ones(2))
    assert digest(state) == digest({"step": 3, "weights": torch.ones(2)})


def test_what_has_no_digest_is_named():
    cycle = []
    cycle.append(cycle)
    for nest, message in [
        ({"hooks": [1, print]}, r"x\['hooks'\]\[1\] is of type builtin_function_or_method"),
        (torch.nn.Linear(2, 2, device="meta"), r"x\['weight'\] has no values"),
        (torch.nn.LazyLinear(2), r"x\['weight'\] has no values"),
        (np.array(["a"]), "has the dtype <U1"),
        (cycle, r"x\[0\] contains itself"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            digest(nest)
    with pytest.raises(TypeError, match=r"inside a torch\.func transform"):
        torch.vmap(digest)(torch.ones(2, 2))

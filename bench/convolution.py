"""Times ResNets of transformers, or their distinct convolutions, beside eager PyTorch with TF32 off.

The weights are random. A training step is the loss and its gradients.
"""

import argparse
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from bfloat16_models import ORDERING, Job, in_mode, measure, print_row

RESNETS: dict[str, dict[str, Any]] = {
    "resnet18": {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]},
    "resnet50": {},
}
FORMATS = {"usual": torch.contiguous_format, "channels-last": torch.channels_last}
# Channels in and out, the input's side, the window's side, the stride, and groups.
LAYERS = [
    (3, 64, 224, 7, 2, 1),
    (64, 64, 56, 3, 1, 1),
    (64, 256, 56, 1, 1, 1),
    (128, 128, 56, 3, 2, 1),
    (128, 128, 28, 3, 1, 1),
    (256, 256, 14, 3, 1, 1),
    (512, 512, 7, 3, 1, 1),
    (144, 144, 56, 3, 1, 144),
]
CALLS = 5
CPU_WARM_UPS = 10


def milliseconds(job: Job, device: str) -> float:
    # A CPU interprets its small kernels at first, and the heap takes some calls to stop growing.
    for _ in range(CPU_WARM_UPS * (device == "cpu")):
        job()
    return measure(job, device).seconds * 1e3


def time_layers(options: argparse.Namespace, dtype: torch.dtype, memory_format: Any) -> Iterator[list[str]]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=options.device, dtype=dtype).contiguous(memory_format=memory_format)

    def repeat(job: Job) -> None:
        for _ in range(CALLS):
            job()

    for channels, filters, side, taps, stride, groups in LAYERS:
        x, weight = normal(options.batch, channels, side, side), normal(filters, channels // groups, taps, taps)
        how = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups
        forward = functools.partial(torch.convolution, x, weight, None, *how)
        backward = functools.partial(torch.ops.aten.convolution_backward, forward(), x, weight, None, *how)
        cells = [
            f"{channels} to {filters}, side {side}, {taps} × {taps}, stride {stride}" + ", depthwise" * (groups > 1)
        ]
        for job in (forward, *(functools.partial(backward, [i == 0, i == 1, False]) for i in (0, 1))):
            calls = functools.partial(repeat, job)
            eager, own = (milliseconds(each, options.device) / CALLS for each in (calls, in_mode(calls)))
            cells.append(f"{own:.3f} / {eager:.3f}")
        yield cells


def time_model(options: argparse.Namespace, dtype: torch.dtype, memory_format: Any) -> Iterator[list[str]]:
    config = transformers.ResNetConfig(num_labels=1000, **RESNETS[options.subject])
    model = transformers.ResNetForImageClassification(config).train(options.training)
    model.to(options.device, dtype, memory_format=memory_format)
    images = torch.randn(options.batch, 3, 224, 224).to(options.device, dtype, memory_format=memory_format)
    labels = torch.randint(1000, (options.batch,), device=options.device)

    def step(call: Any) -> None:
        with torch.set_grad_enabled(options.training):
            logits = call(images).logits
        if options.training:
            torch.nn.functional.cross_entropy(logits, labels).backward()
            model.zero_grad()

    torch.compiler.reset()
    compiled = torch.compile(model, backend="isobit", options={"ordering": ORDERING})
    plain = functools.partial(step, model)
    eager, *own = (milliseconds(job, options.device) for job in (plain, in_mode(plain), lambda: step(compiled)))
    yield [f"{eager:.1f}", *(f"{each:.1f} ({each / eager:.2f})" for each in own)]


def main(options: argparse.Namespace) -> None:
    torch.backends.cudnn.allow_tf32 = False
    is_model = options.subject in RESNETS
    columns = ["eager ms", "mode", "compiled"] if is_model else ["layer", "forward", "input's gradient", "weight's"]
    print_row("dtype", "format", *columns)
    print("|---" * (2 + len(columns)) + "|")
    for dtype, name in itertools.product(options.dtypes, options.formats):
        for cells in (time_model if is_model else time_layers)(options, getattr(torch, dtype), FORMATS[name]):
            print_row(dtype, name, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=[*RESNETS, "layers"], help="a layer's cells are isobit's ms / PyTorch's")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--training", action="store_true")
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["float32"])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    main(parser.parse_args())

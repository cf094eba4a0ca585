"""Times a training step of transformers' GPT-2, with random weights, without and with `isobit.torch.record`."""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import torch
import transformers
from libraries import torch_libraries
from timing import median_seconds

import isobit.torch
from isobit._diff import command

# Layers, width, batch and tokens.
JOBS = [(2, 64, 4, 32), (4, 768, 4, 128)]


def measure(layers: int, width: int, batch: int, length: int, device: str, path: Path) -> str:
    config = transformers.GPT2Config(n_layer=layers, n_embd=width, n_head=width // 64, vocab_size=1000)
    model = transformers.GPT2LMHeadModel(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens = torch.randint(config.vocab_size, (batch, length), device=device)

    def step(block: contextlib.AbstractContextManager[None]) -> None:
        with block:
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    step(isobit.torch.record(path, max_slices=0))
    bare_size = path.stat().st_size
    library = torch_libraries(device)[0]
    with contextlib.redirect_stdout(io.StringIO()):
        plain, recorded, compared = median_seconds(
            [
                (lambda: step(contextlib.nullcontext()), library),
                (lambda: step(isobit.torch.record(path)), library),
                (lambda: command.run([str(path)] * 2), library),
            ],
            calls=1,
            rounds=5,
        )
    ops = len(path.read_text().splitlines()) - 2
    return (
        f"| {layers} × {width} | {batch} × {length} | {ops} | {plain * 1e3:.0f} | {recorded * 1e3:.0f} | "
        f"{path.stat().st_size / 1e6:.1f} | {bare_size / 1e6:.2f} | {compared * 1e3:.0f} |"
    )


def main(device: str) -> None:
    transformers.logging.set_verbosity_error()
    print("| layers × width | batch × tokens | ops | plain ms | recorded ms | log MB | without slices | diff ms |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for job in JOBS:
            print(measure(*job, device, Path(folder) / "step.log"), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    main(parser.parse_args().device)

"""Times an unchanged transformers model in bfloat16: on eager PyTorch, on Inductor, and on isobit under "hopper".

The weights are random. A training step is the loss and its gradients. Peak memory is that of PyTorch's allocator,
weights included, plus what isobit holds in its own pool. The kernel caches start empty, so the first call of the
first compiled job is cold, and that of the second finds only the kernels that the two share.
"""

import argparse
import contextlib
import functools
import gc
import itertools
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import isobit as ib
import isobit.torch

MODELS: dict[str, dict[str, Any]] = {
    "llama": {
        "num_hidden_layers": 16,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "vocab_size": 128256,
    },
    "qwen3": {
        "num_hidden_layers": 20,
        "hidden_size": 1536,
        "intermediate_size": 8960,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "vocab_size": 151936,
    },
}
SMALL = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 512,
}
ORDERING = "hopper"
BATCH = 2
PROMPTS, PROMPT_LENGTH, NEW_TOKENS = 16, 32, 16
WARM_UPS, REPEATS = 2, 5
# A call this slow is repeated only once.
SLOW_SECONDS = 1.0
ADDITIONS = 500

Job = Callable[[], object]


class Measure(NamedTuple):
    first_seconds: float
    seconds: float
    peak_bytes: int


class EmptyMode(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return op(*args, **kwargs or {})


def seconds_of(job: Job, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    job()
    wait()
    return time.perf_counter() - start


def measure(job: Job, device: str) -> Measure:
    gc.collect()
    ib.release_memory()
    if device == "cuda":
        torch.cuda.empty_cache()
    first, *_, last = (seconds_of(job, device) for _ in range(WARM_UPS))
    # A first call may take more memory, as when Inductor tunes its kernels.
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    seconds = statistics.median(seconds_of(job, device) for _ in range(1 if last > SLOW_SECONDS else REPEATS))
    pooled = ib.release_memory() + ib.stats().live_bytes
    return Measure(first, seconds, torch.cuda.max_memory_allocated() + pooled if device == "cuda" else 0)


def in_mode(job: Job) -> Job:
    def run() -> None:
        with isobit.torch.mode(ordering=ORDERING):
            job()

    return run


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def report(name: str, eager: Measure, own: Measure, inductor: Measure | None = None) -> None:
    def cell(each: Measure | None) -> str:
        if each is None:
            return ""
        return f"{each.seconds * 1e3:,.1f} ms" + f", {each.peak_bytes / 2**30:.1f} GiB" * bool(each.peak_bytes)

    ratios = [f"{own.seconds / eager.seconds:.2f} × eager's time"]
    if inductor:
        ratios.append(f"{own.seconds / inductor.seconds:.2f} × Inductor's")
    if eager.peak_bytes:
        ratios.append(f"{own.peak_bytes / eager.peak_bytes:.2f} × eager's memory")
    print_row(name, cell(eager), cell(inductor), cell(own), "; ".join(ratios))


class Rows:
    """Each group of rows is a method."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.device: str = options.device
        self.length = 64 if options.small else 2048
        self._options = options
        self._eager_steps: dict[bool, Measure] = {}

    @functools.cached_property
    def model(self) -> Any:
        sizes = MODELS[self._options.model] | (SMALL if self._options.small else {})
        sizes["num_hidden_layers"] = self._options.layers or sizes["num_hidden_layers"]
        config = transformers.AutoConfig.for_model(self._options.model, tie_word_embeddings=True, **sizes)
        with torch.device(self.device):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.loss_type = "ForCausalLM"  # Left unset, it logs a warning, which breaks the graph.
        return model.eval()

    def prefill(self) -> None:
        self._compiled_step(trains=False)

    def training(self) -> None:
        self._compiled_step(trains=True)

    def lengths(self) -> None:
        """The first two lengths compile the dynamic graph and its kernels, and are left out."""
        compiled, added = self._compiled_by_isobit(), []
        for length in range(self.length - 1, self.length - 11, -2):
            tokens = self._tokens(BATCH, length)
            torch._dynamo.maybe_mark_dynamic(tokens, 1)
            step = functools.partial(self._step, compiled, tokens, True)
            added.append(seconds_of(step, self.device) - seconds_of(step, self.device))
            ib.release_memory()
        print_row("what a new length adds to a training step", "", "", f"{statistics.median(added[2:]):.2f} s", "")

    def mode(self) -> None:
        for trains in (True, False):
            own = measure(in_mode(self._step_of(self.model, trains)), self.device)
            report(f"{self._name(trains)}, in the mode", self._eager_step(trains), own)

    def generate(self) -> None:
        plain = functools.partial(self._generate, self._tokens(PROMPTS, PROMPT_LENGTH))
        # On a GPU, transformers compiles the steps for a static cache unasked.
        compiling = transformers.CompileConfig()
        compiling._compile_all_devices = True
        static = functools.partial(plain, cache_implementation="static", compile_config=compiling)
        eager = measure(plain, self.device)
        for cache, job in {"dynamic": plain, "static": static}.items():
            name = f"`generate`, {PROMPTS} prompts, {NEW_TOKENS} sampled tokens, {cache} cache, in the mode"
            report(name, eager, measure(in_mode(job), self.device))

        def at_new_lengths() -> Job:
            """No call has a cache of a length that an earlier one had."""
            lengths = itertools.count(PROMPT_LENGTH + NEW_TOKENS, NEW_TOKENS)
            return lambda: self._generate(self._tokens(PROMPTS, next(lengths)))

        own = measure(in_mode(at_new_lengths()), self.device)
        report("the same with a dynamic cache, at lengths not seen before", measure(at_new_lengths(), self.device), own)

    def adamw(self) -> None:
        weights = list(self.model.parameters())
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        step = torch.optim.AdamW(weights, lr=1e-6).step
        report("an AdamW step, in the mode", measure(step, self.device), measure(in_mode(step), self.device))
        self.model.zero_grad()

    def dispatch(self) -> None:
        def microseconds(block: contextlib.AbstractContextManager[Any], device: str) -> float:
            x = torch.randn(16, device=device)

            def add() -> None:
                for _ in range(ADDITIONS):
                    x + x

            with block:
                times = [seconds_of(add, device) for _ in range(WARM_UPS + REPEATS)]
            return statistics.median(times[WARM_UPS:]) / ADDITIONS * 1e6

        for device in sorted({"cpu", self.device}):
            blocks = contextlib.nullcontext(), EmptyMode(), isobit.torch.mode(ordering=ORDERING)
            eager, empty, own = (microseconds(block, device) for block in blocks)
            peers = f"{eager:.1f} µs; {empty:.1f} in a mode that does nothing"
            ratio = f"{own / empty:.2f} × the empty mode"
            print_row(f"`x + x` on small tensors in the mode, {device}", peers, "", f"{own:.1f} µs", ratio)

    def _tokens(self, batch: int, length: int) -> torch.Tensor:
        return torch.randint(self.model.config.vocab_size, (batch, length), device=self.device)

    def _generate(self, prompts: torch.Tensor, **options: Any) -> None:
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        padding = {"attention_mask": torch.ones_like(prompts), "pad_token_id": 0}
        self.model.generate(prompts, do_sample=True, **lengths, **padding, **options)

    def _name(self, trains: bool) -> str:
        return f"{'loss and gradients' if trains else 'prefill'}, {BATCH} × {self.length:,}"

    def _step(self, model: Any, tokens: torch.Tensor, trains: bool) -> None:
        with torch.set_grad_enabled(trains):
            loss = model(tokens, labels=tokens if trains else None, use_cache=False).loss
        if trains:
            loss.backward()
            model.zero_grad()

    def _step_of(self, model: Any, trains: bool) -> Job:
        return functools.partial(self._step, model, self._tokens(BATCH, self.length), trains)

    def _eager_step(self, trains: bool) -> Measure:
        if trains not in self._eager_steps:
            self._eager_steps[trains] = measure(self._step_of(self.model, trains), self.device)
        return self._eager_steps[trains]

    def _compiled_by_isobit(self) -> Any:
        return torch.compile(self.model, backend="isobit", options={"ordering": ORDERING})

    def _compiled_step(self, trains: bool) -> None:
        eager, inductor = self._eager_step(trains), None
        # Otherwise the first contender would pay for starting Dynamo.
        torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(1))
        own = measure(self._step_of(self._compiled_by_isobit(), trains), self.device)
        if not self._options.without_inductor:
            torch.compiler.reset()
            inductor = measure(self._step_of(torch.compile(self.model), trains), self.device)
        report(f"{self._name(trains)}, compiled", eager, own, inductor)
        theirs = f"{inductor.first_seconds:.1f} s" if inductor else ""
        ratio = f"{own.first_seconds / inductor.first_seconds:.2f} × Inductor's" if inductor else ""
        print_row("its first call", "", theirs, f"{own.first_seconds:.1f} s", ratio)


# The compiled rows come first, while the caches are cold.
GROUPS = ["prefill", "training", "lengths", "mode", "generate", "adamw", "dispatch"]


def main(options: argparse.Namespace) -> int:
    """A group that fails does not stop the others."""
    torch.manual_seed(0)
    rows, status = Rows(options), 0
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"{options.model} on {hardware}, PyTorch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Job | Eager PyTorch | Inductor | isobit | Ratio |\n" + "|---" * 5 + "|", flush=True)
    for group in sorted(options.only, key=GROUPS.index):
        try:
            getattr(rows, group)()
        except Exception:
            traceback.print_exc()
            status = 1
        torch.compiler.reset()
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--model", choices=MODELS, default="llama")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="the groups of rows to measure")
    parser.add_argument("--without-inductor", action="store_true")
    parser.add_argument("--keep-caches", action="store_true", help="use the usual caches, so first calls may be warm")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--small", action="store_true", help="a tiny model and 64 tokens, to try the script")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for library in () if arguments.keep_caches else ("ISOBIT", "TORCHINDUCTOR", "TRITON"):
            os.environ[f"{library}_CACHE_DIR"] = f"{caches}/{library.lower()}"
        raise SystemExit(main(arguments))

"""`accumulate`: a step's gradient as `sum` over its micro-batches, however they are dealt to ranks."""

import collections
import contextlib
import functools
import hashlib
import operator
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._execution.errors import await_checks
from .._execution.recorder import draw_seed
from .._mode import current_settings, is_active
from .buckets import Bucket
from .buffers import Buffers
from .dealing import WAYS, Dealing
from .fully_sharded import FullySharded, states_in
from .link import Head, Job, Outcome, link_of, only_moving
from .replicated import Replicated
from .sums import gathered_words

_Batch = TypeVar("_Batch")
# What the ranks of a sharded model do next: end a turn, gather a group of weights, or send a bucket.
_END, _GATHER, _SEND = range(3)
_ANNOUNCING = "accumulate, to tell idle ranks what comes next"
# By their ids, the parameters whose last step has begun and has not reached its end.
_UNFINISHED: "weakref.WeakValueDictionary[int, torch.Tensor]" = weakref.WeakValueDictionary()
# The ids of those whose step is still running.
_OPEN: set[int] = set()
# By their ids, gradients from before an unfinished step, to which no backward pass has added since.
_STALE: "weakref.WeakValueDictionary[int, torch.Tensor]" = weakref.WeakValueDictionary()


def accumulate(
    model: torch.nn.Module, micro_batches: Iterable[_Batch], /, *, dealt: str = "round_robin", seed: int | None = None
) -> Iterator[_Batch]:
    """Goes through this rank's micro-batches of one step. The loop's body runs the forward and the backward pass.

    When the loop ends, each parameter's gradient is `sum`, in float32, over the micro-batches of all ranks. Nothing is
    divided by the number of ranks. `model` is a plain module, or one that DDP or `fully_shard` has wrapped.

    `dealt` says how the step's micro-batches are numbered: "round_robin" if rank r has those of `all[r::ranks]`, and
    "blocks" if each rank has a stretch. A micro-batch's random draws follow from its number and from the step's `seed`,
    which by default is drawn from the generator of rank 0.
    """
    batches = list(micro_batches)
    return _each(Step(model, len(batches), dealt, seed), batches)


def _each(step: "Step", batches: Sequence[_Batch]) -> Iterator[_Batch]:
    with step:
        for batch in batches:
            step.begin_micro_batch()
            yield batch
            step.end_micro_batch()


class Step:
    """It is entered on all ranks together. The parameters get their gradients if it ends after all micro-batches."""

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __init__(self, model: torch.nn.Module, count: int, dealt: str, seed: int | None) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"isobit.torch.accumulate: the first argument is the model, not a {type(model).__name__}")
        if dealt not in WAYS:
            raise ValueError(f"isobit.torch.accumulate: dealt is 'round_robin' or 'blocks', not {dealt!r}")
        if not is_active():
            raise RuntimeError("isobit.torch.accumulate needs the mode; call isobit.torch.enable() first")
        if any(type(each).__name__ == "FullyShardedDataParallel" for each in model.modules()):
            raise TypeError("isobit.torch.accumulate does not take the first FSDP; shard the model with fully_shard")
        self._model, self._count, self._dealt = model, count, dealt
        self._seed = None if seed is None else operator.index(seed)
        self._source = FullySharded(states) if (states := states_in(model)) else Replicated(model)
        if not self._source.buckets:
            raise ValueError("isobit.torch.accumulate: no parameter of the model requires a gradient")
        self._parameters = {id(x): x for bucket in self._source.buckets for x, *_ in bucket.slots}
        self._ordering = current_settings().ordering
        self._turn = 0
        self._sendings_made = 0
        self._closed: set[Bucket] = set()
        self._in_flight: collections.deque[Outcome] = collections.deque()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __enter__(self) -> "Step":
        if not _OPEN.isdisjoint(self._parameters):
            raise RuntimeError("isobit.torch.accumulate: the model is still in another loop; run that one to its end")
        self._nothing = torch.empty(0, device=self._source.buckets[0].device)
        self._link = link_of(self._source.group, self._nothing.device)
        seed = draw_seed(None) if self._seed is None else self._seed
        word = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4], "little")
        layout = ", ".join(map(str, self._source.buckets))
        rows = self._gathered(f"accumulate, dealt as {self._dealt!r}, on {layout}", [self._count, word]).future.wait()
        counts, (self._first_seed, *_) = rows[0].T.tolist()
        self._dealing = Dealing(counts, self._dealt, sends_each_turn=self._source.is_sharded)
        self._subtrees_in = functools.lru_cache(1)(self._dealing.subtrees_in)
        self._numbers = self._dealing.numbers[self._link.rank]
        self.ranks, self.total_count = len(counts), sum(counts)
        self._least_count = min(counts)
        self._buffers = Buffers(self._model)
        with contextlib.ExitStack() as undo:
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            undo.callback(_OPEN.difference_update, self._parameters)
            undo.enter_context(self._source.hooked(self._close))
            if isinstance(self._source, FullySharded) and self._least_count < self._dealing.turns:
                undo.enter_context(self._source.announcing(lambda number: self._announce(_GATHER, number)))
            self._undo = undo.pop_all()
        _watch_optimizers()
        _OPEN.update(self._parameters)
        _UNFINISHED.update(self._parameters)
        return self

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def begin_micro_batch(self) -> None:
        # The generator takes 32 bits of its seed, so this never gives two micro-batches of a step the same draws.
        torch.default_generator.manual_seed(self._first_seed + self._numbers[self._turn])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def end_micro_batch(self) -> None:
        for bucket in self._source.buckets:
            self._close(bucket)
        self._announce(_END)
        self._source.end_micro_batch()
        self._buffers.end_micro_batch(self._numbers[self._turn])
        self._sendings_made += self._dealing.sending_after(self._link.rank, self._turn) is not None
        self._closed.clear()
        self._turn += 1

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._undo.close()
        if kind is not None or self._turn < self._count:
            for parameter in self._parameters.values():
                _mark_stale(parameter)
            return
        if self.total_count:
            self._finish()
        for key in self._parameters:
            del _UNFINISHED[key]

    def _close(self, bucket: Bucket) -> None:
        if bucket in self._closed:
            return
        self._closed.add(bucket)
        # What is wrong after a failed check must not reach another rank.
        await_checks()
        with only_moving():
            bucket.close(self._numbers[self._turn])
        if (sending := self._dealing.sending_after(self._link.rank, self._turn)) is not None:
            self._announce(_SEND, self._source.buckets.index(bucket))
            self._send(bucket, sending)

    def _announce(self, event: int, number: int = 0) -> None:
        """Ranks that have run out of micro-batches still hold shards, and must know when the others need them."""
        if self._source.is_sharded and self._turn >= self._least_count:
            self._gathered(_ANNOUNCING, [event, number], is_async=True)

    def _follow(self, source: FullySharded, turn: int) -> None:
        leader = next(rank for rank, own in enumerate(self._dealing.numbers) if len(own) > turn)
        while True:
            event, number = self._gathered(_ANNOUNCING, [_END, 0]).future.wait()[0][leader].tolist()
            if event == _END:
                return
            if event == _GATHER:
                source.join_gathering(number)
            else:
                self._send(source.buckets[number], turn)

    def _send(self, bucket: Bucket, sending: int) -> None:
        # Whole gradients wait in memory until they have gone.
        while len(self._in_flight) >= (2 if self._source.is_sharded else len(self._source.buckets)):
            self._in_flight.popleft().future.wait()
        with only_moving():
            job, tensors = bucket.sending(self._link, self._subtrees_in(sending))
        call = f"accumulate, to send bucket {self._source.buckets.index(bucket)} of turn {sending}"
        self._in_flight.append(self._start(call, job, tensors))

    def _serve_the_others(self) -> None:
        """A rank with few micro-batches still sums its part of the others'."""
        for sending in range(self._sendings_made, self._dealing.sendings):
            if isinstance(self._source, FullySharded):
                self._follow(self._source, sending)
            else:
                for bucket in self._source.buckets:
                    self._send(bucket, sending)

    def _finish(self) -> None:
        buckets, source = self._source.buckets, self._source
        self._serve_the_others()
        flags = [*(each for bucket in buckets for each in bucket.is_used), source.has_had_several_passes]
        all_flags = self._gathered("accumulate, to end the step", flags)
        rows = [
            self._start("accumulate, to gather", functools.partial(each.shard_of_the_sum, self._link), [each.nothing()])
            for each in buckets
        ]
        for outcome in (*self._in_flight, all_flags, *rows):
            outcome.future.wait()
        # Reading the others' flags makes the host wait for a GPU, so a rank does it only if they can tell it something.
        if source.is_new or not all(flags[:-1]):
            flags = all_flags.future.value()[0].any(0).tolist()
        if source.is_new:
            source.learn(flags[-1])
        are_used = iter(flags)
        with torch.no_grad():
            for bucket, outcome in zip(buckets, rows, strict=True):
                bucket.set_gradients(outcome.future.value()[0], [next(are_used) for _ in bucket.slots])
        self._buffers.end_step(source.group, next(i for i, own in enumerate(self._dealing.numbers) if own))

    def _gathered(self, call: str, words: Sequence[int], is_async: bool = False) -> Outcome:
        def job() -> list[torch.Tensor]:
            return [gathered_words(self._link, words, self._nothing)]

        return self._start(call, job, [self._nothing], is_async)

    def _start(self, call: str, job: Job, tensors: Sequence[torch.Tensor], is_async: bool = True) -> Outcome:
        return self._link.start(Head(self._ordering, call), job, tensors, is_async)


def _mark_stale(parameter: torch.Tensor) -> None:
    if parameter.grad is None or not parameter.requires_grad:
        return
    _STALE[id(parameter.grad)] = parameter.grad
    # The hook stays, since FSDP2 calls hooks from a loop that a removal would break.
    if _mark_fresh not in (parameter._post_accumulate_grad_hooks or {}).values():
        parameter.register_post_accumulate_grad_hook(_mark_fresh)


def _mark_fresh(parameter: torch.Tensor) -> None:
    _STALE.pop(id(parameter.grad), None)


@functools.cache
def _watch_optimizers() -> None:
    """A loop that is left early cannot raise, and an optimizer would quietly take no gradients, or old ones."""

    def require_gradients(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        own = (x for group in optimizer.param_groups for x in group["params"]) if _UNFINISHED else ()
        gradients = [x.grad for x in own if id(x) in _UNFINISHED]
        if gradients and all(each is None or id(each) in _STALE for each in gradients):
            raise RuntimeError(
                "isobit.torch.accumulate: the gradients are set when the loop ends, and it has not; step after the "
                "loop, and leave it neither by break nor through zip"
            )

    register_optimizer_step_pre_hook(torch.compiler.disable(require_gradients))

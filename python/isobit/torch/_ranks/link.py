"""Moves tensors between the ranks of a group, through that group's own back end, and runs jobs beside the caller.

A *job* is a function that exchanges tensors and computes on them. All ranks start the same jobs in the same order.

NCCL queues its work on a stream, so there the caller runs a job at once, on a stream of the link's. gloo's waits block
the host, so there a thread runs the jobs. It uses tagged messages, which the caller's other collectives cannot meet.
"""

import collections
import concurrent.futures
import contextlib
import functools
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ... import _core
from .._patching import patches, untraced

Job = Callable[[], Sequence[Tensor]]
# It spells "bit", and is unlikely to be a user's.
_TAG = 0x626974
_HEAD_BYTES = 256
_LINKS: "weakref.WeakKeyDictionary[Any, dict[str, Link]]" = weakref.WeakKeyDictionary()
# For each group between `_start_coalescing` and `_end_coalescing`, the jobs that must wait for the end.
_HELD: dict[Any, list[Callable[[], None]]] = {}


class DisagreementError(RuntimeError):
    """Ranks have made different calls. Each of them raises it."""


class Head(NamedTuple):
    """What all ranks must agree on, for one job."""

    ordering: str
    call: str

    def encoded(self) -> bytes:
        text = f"isobit {_core._version()} with the ordering {self.ordering!r}, and calls {self.call}".encode()
        if len(text) > _HEAD_BYTES:
            text = text[: _HEAD_BYTES - 16] + f"... (#{zlib.crc32(text):08x})".encode()
        return text.ljust(_HEAD_BYTES)


class Outcome:
    """Of a job. On a GPU, to wait for `future` is to make the current stream wait."""

    def __init__(self, device: torch.device) -> None:
        self._trigger = torch.futures.Future(devices=[] if device.type == "cpu" else [device])
        # C++ sees an error only in a future whose callback has raised it.
        with _disable_current_modes():
            self.future = self._trigger.then(lambda trigger: trigger.value())
        self.has_ended = threading.Event()

    def succeed(self, results: Sequence[Tensor]) -> None:
        self.has_ended.set()
        self._trigger.set_result(list(results))

    def fail(self, error: Exception) -> None:
        self.has_ended.set()
        self._trigger.set_exception(error)


@contextlib.contextmanager
def only_moving() -> Iterator[None]:
    """PyTorch runs the ops of the block, unseen by autograd. So they may allocate, view and copy, but not compute."""
    with _disable_current_modes(), torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
        yield


def link_of(group: Any, device: torch.device) -> "Link":
    """Without a group, it is that of a rank which is alone."""
    if group is None:
        return Link(0, 1)
    links, name = _LINKS.setdefault(group, {}), group._get_backend(device).name()
    if name not in links:
        links[name] = ThreadLink(group, device) if name == "gloo" else StreamLink(group)
    return links[name]


class Link:
    """By itself, it serves a rank that has no group."""

    # A sum over ranks goes through its tensors in pieces of this size, which bounds its temporaries.
    piece_bytes = 2**27

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size

    def exchange(self, incoming: Sequence[Tensor], outgoing: Sequence[Tensor]) -> Callable[[], None]:
        """For a job. Each list has a contiguous vector for each rank, which may be empty. It returns how to wait."""
        incoming[0].copy_(outgoing[0])
        return lambda: None

    def start(self, head: Head, job: Job, tensors: Sequence[Tensor], is_async: bool) -> Outcome:
        """`tensors` are those of the caller's that the job uses. An async job's error may go to its outcome."""
        outcome = Outcome(tensors[0].device)
        with only_moving():
            outcome.succeed(job())
        return outcome


class _GroupLink(Link):
    def __init__(self, group: Any) -> None:
        super().__init__(group.rank(), group.size())
        self._group = weakref.ref(group)
        self._stream_on = functools.cache(lambda device: torch.cuda.Stream(device, priority=-1))

    def _beside(self, tensors: Sequence[Tensor]) -> contextlib.AbstractContextManager[Any]:
        """Enters the link's stream, which goes on from where the current one is now."""
        if tensors[0].is_cpu:
            return contextlib.nullcontext()
        stream = self._stream_on(tensors[0].device)
        for tensor in tensors:
            tensor.record_stream(stream)
        return _after(torch.cuda.current_stream(stream.device).record_event(), stream)

    def _gathered(self, head: Head, device: torch.device) -> Tensor:
        own = torch.frombuffer(bytearray(head.encoded()), dtype=torch.uint8)
        own = own if device.type == "cpu" else own.pin_memory().to(device, non_blocking=True)
        heads = own.new_empty(self.size, _HEAD_BYTES)
        self.exchange(heads.unbind(), [own] * self.size)()
        return heads


@contextlib.contextmanager
def _after(event: Any, stream: Any) -> Iterator[None]:
    stream.wait_event(event)
    with torch.cuda.stream(stream):
        yield


def _require_agreement(heads: Tensor) -> None:
    rows = heads.numpy()
    if rank := (rows != rows[0]).any(1).argmax():
        first, other = (bytes(rows[each]).decode(errors="replace").rstrip() for each in (0, rank))
        raise DisagreementError(
            f"isobit.torch: the ranks of a group disagree. Its rank 0 runs {first}. Its rank {rank} runs {other}. "
            "Give every rank the same release, the same ordering and the same calls"
        )


class ThreadLink(_GroupLink):
    piece_bytes = 2**22

    def __init__(self, group: Any, device: torch.device) -> None:
        super().__init__(group)
        # A group finds its back end by a device.
        self._device = device
        self._worker = concurrent.futures.ThreadPoolExecutor(1, "isobit-ranks")
        self._thread: int | None = None
        self._last: concurrent.futures.Future[None] | None = None
        self._failure: str | None = None

    def exchange(self, incoming: Sequence[Tensor], outgoing: Sequence[Tensor]) -> Callable[[], None]:
        """gloo's messages are in the host's memory."""
        group, peers = self._group(), [(self.rank + step) % self.size for step in range(1, self.size)]
        assert group is not None
        backend, is_cpu = group._get_backend(self._device), incoming[0].is_cpu
        arrivals = {peer: incoming[peer] if is_cpu else _pinned_like(incoming[peer]) for peer in peers}
        distinct = {id(outgoing[peer]): outgoing[peer] for peer in peers}
        staged = {key: x if x.is_cpu else _pinned_like(x).copy_(x) for key, x in distinct.items()}
        works = [backend.recv([arrivals[peer]], peer, _TAG) for peer in reversed(peers) if len(arrivals[peer])]
        works += [backend.send([staged[id(outgoing[peer])]], peer, _TAG) for peer in peers if len(outgoing[peer])]
        incoming[self.rank].copy_(outgoing[self.rank])

        def wait() -> None:
            for work in works:
                work.wait()
            for peer in () if is_cpu else peers:
                incoming[peer].copy_(arrivals[peer], non_blocking=True)

        return wait

    def start(self, head: Head, job: Job, tensors: Sequence[Tensor], is_async: bool) -> Outcome:
        outcome = Outcome(tensors[0].device)
        # A job that a future's callback starts comes next on every rank, whichever thread runs the callback.
        if threading.get_ident() != self._thread:
            if is_async:
                stream = self._beside(tensors)
                self._last = self._worker.submit(self._run_for, outcome, head, job, stream, self._group())
                return outcome
            if self._last is not None:
                self._last.result()
        outcome.succeed(self._run(head, job))
        return outcome

    @untraced
    def _run_for(self, outcome: Outcome, head: Head, job: Job, stream: Any, _group: Any) -> None:
        """The last argument keeps the group alive."""
        self._thread = threading.get_ident()
        try:
            with stream:
                outcome.succeed(self._run(head, job))
        except Exception as error:
            outcome.fail(error)

    def _run(self, head: Head, job: Job) -> Sequence[Tensor]:
        if self._failure is not None:
            raise RuntimeError(f"isobit.torch: an earlier sum over these ranks failed: {self._failure}")
        try:
            with only_moving():
                _require_agreement(self._gathered(head, torch.device("cpu")))
                return job()
        except DisagreementError:
            raise
        except BaseException as error:
            # Messages of this job may still come, and the next would take them for its own.
            self._failure = str(error) or type(error).__name__
            raise


def _pinned_like(x: Tensor) -> Tensor:
    return torch.empty(x.shape, dtype=x.dtype, device="cpu", pin_memory=True)


class StreamLink(_GroupLink):
    def __init__(self, group: Any) -> None:
        super().__init__(group)
        self._agreed_ordering: str | None = None
        # Heads that are on their way to the host, each with the event of its arrival.
        self._unread: collections.deque[tuple[Tensor, Any]] = collections.deque()

    def exchange(self, incoming: Sequence[Tensor], outgoing: Sequence[Tensor]) -> Callable[[], None]:
        dist.all_to_all(list(incoming), list(outgoing), self._group())
        return lambda: None

    def start(self, head: Head, job: Job, tensors: Sequence[Tensor], is_async: bool) -> Outcome:
        outcome, held = Outcome(tensors[0].device), _HELD.get(self._group())

        def run() -> None:
            with self._beside(tensors) if is_async and held is None else contextlib.nullcontext():
                outcome.succeed(self._run(head, job, tensors[0].device))

        if held is None:
            run()
        else:
            held.append(run)
        return outcome

    def _run(self, head: Head, job: Job, device: torch.device) -> Sequence[Tensor]:
        """The host waits for the heads only at a first job or a new ordering. Else it reads those that have come."""
        with only_moving():
            heads = self._gathered(head, device).to("cpu", non_blocking=True)
            arrival = None if device.type == "cpu" else torch.cuda.current_stream(device).record_event()
            self._unread.append((heads, arrival))
            results = job()
            while self._unread:
                heads, arrival = self._unread[0]
                if arrival is not None and not arrival.query():
                    if head.ordering == self._agreed_ordering:
                        break
                    arrival.synchronize()
                self._unread.popleft()
                _require_agreement(heads)
        self._agreed_ordering = head.ordering
        return results


@patches(dist.ProcessGroup, "_start_coalescing")
def _start_coalescing(start: Callable[..., None], group: Any, *args: Any, **kwargs: Any) -> None:
    """NCCL then moves nothing until the end, so a job would add what has not arrived."""
    start(group, *args, **kwargs)
    _HELD[group] = []


@patches(dist.ProcessGroup, "_end_coalescing")
def _end_coalescing(end: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    jobs = _HELD.pop(group, [])
    work = end(group, *args, **kwargs)
    for run in jobs:
        run()
    return work

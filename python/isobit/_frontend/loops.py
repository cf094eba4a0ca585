"""What a kernel's `for` can run over."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from .._core import _Value


@dataclass(frozen=True)
class Range:
    """A `range` whose bounds may be known only at run time."""

    start: Any
    stop: Any
    step: Any

    @staticmethod
    def of(*bounds: Any) -> "Range":
        if not 1 <= len(bounds) <= 3:
            raise TypeError(f"range: takes 1 to 3 integers, not {len(bounds)}")
        return Range(0, bounds[0], 1) if len(bounds) == 1 else Range(*(*bounds, 1)[:3])

    @property
    def bounds(self) -> list[Any]:
        return [self.start, self.stop, self.step]

    def __iter__(self) -> Iterator[int]:
        if any(isinstance(bound, _Value) for bound in self.bounds):
            raise TypeError(
                "this range must be known when the kernel is compiled; annotate its bounds with isobit.Static"
            )
        return iter(range(*self.bounds))


@dataclass(frozen=True)
class Grid:
    ranges: list[Range]
    #: Whether the loop's target is a tuple.
    unpacks: bool
    #: For a grid of programs, the number of warps in each and the threads in a warp.
    threads: tuple[int, int] | None

    @staticmethod
    def of(sizes: tuple[Any, ...], threads: tuple[int, int] | None = None) -> "Grid":
        is_packed = len(sizes) == 1 and isinstance(sizes[0], tuple | list)
        ranges = [
            Range(size.start, size.stop, size.step) if isinstance(size, Range | range) else Range.of(size)
            for size in (sizes[0] if is_packed else sizes)
        ]
        return Grid(ranges, is_packed or len(ranges) != 1, threads)

    def __iter__(self) -> NoReturn:
        raise TypeError("a grid is only for a `for` statement inside an @isobit.kernel")


def grid(*sizes: Any) -> Any:
    """Nested ranges as one loop of a kernel: `for i, j in grid(h, range(1, w))`, or `grid(x.shape)`."""
    return Grid.of(sizes)


def unrolled(items: Iterable[Any], /) -> tuple[Any, ...]:
    """For a loop of a kernel whose body is compiled once for each item, which is then a constant."""
    most = 4096
    kept = tuple(item for item, _ in zip(items, range(most + 1), strict=False))
    if len(kept) > most:
        raise ValueError(f"unrolled: more than {most} items are past the limit; use an ordinary loop")
    return kept

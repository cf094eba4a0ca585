"""Finds the positions behind each mask that a model asks transformers for."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._lowerings.attention import Details
from .._mode import is_active
from .._patching import patches
from .positions import Meaning, Positions, mask_for


class _Pattern:
    """One of transformers' functions from indices to a mask, with what is known of it."""

    def __init__(
        self, function: Any, causal: bool = False, window: Any = None, packing: Any = None, is_whole: bool = True
    ) -> None:
        self.function = function
        self.causal = causal
        self.window = window
        # For each token, the number of its sequence in its row.
        self.packing = packing
        # Whether the fields above say all.
        self.is_whole = is_whole

    def __call__(self, batch_idx: Any, head_idx: Any, q_idx: Any, kv_idx: Any) -> Any:
        return self.function(batch_idx, head_idx, q_idx, kv_idx)


def _pattern_of(masking: ModuleType, function: Any) -> _Pattern:
    if isinstance(function, _Pattern):
        return function
    causal = function is masking.causal_mask_function
    return _Pattern(function, causal, is_whole=causal or function is masking.bidirectional_mask_function)


def _intersection(function: Any, parts: list[_Pattern]) -> _Pattern:
    windows = [each.window for each in parts if each.window is not None]
    packings = [each.packing for each in parts if each.packing is not None]
    is_whole = all(each.is_whole for each in parts) and len(packings) < 2
    return _Pattern(
        function,
        any(each.causal for each in parts),
        min(windows) if windows else None,
        packings[0] if packings else None,
        is_whole,
    )


def _positions(masking: ModuleType, pattern: _Pattern, given: dict[str, Any]) -> Positions:
    """transformers counts queries and keys from the start of the padded row, of which a cache has dropped some."""
    keys, dropped, device = given["kv_length"], given.get("kv_offset", 0), given.get("device", "cpu")
    details = Details(causal=pattern.causal, window=pattern.window)
    if pattern.packing is not None:
        numbers = torch.arange(keys, device=device).expand_as(pattern.packing).contiguous()
        return Positions(
            details._replace(offsets=torch.searchsorted(pattern.packing.contiguous(), numbers, right=True)), None
        )
    if pattern.causal or pattern.window is not None:
        first = given.get("q_offset", 0) - dropped
        details = details._replace(
            query_start=first.reshape(-1) if isinstance(first, Tensor) else torch.full((), first, device=device)
        )
    padding = masking.prepare_padding_mask(given.get("attention_mask"), keys, dropped)
    if padding is None:
        return Positions(
            details._replace(evicted=None if pattern.window is None else torch.full((), dropped, device=device)), None
        )
    start = padding.to(torch.uint8).argmax(-1) - dropped
    details = details._replace(key_start=start.clamp(min=0), evicted=(-start).clamp(min=0))
    return Positions(details, padding[:, None, None, dropped : dropped + keys].bool())


def _mask_function(masking: ModuleType, make: Callable[..., Any], is_bias: bool) -> Callable[..., Any]:
    @functools.wraps(make)
    def mask_with_positions(*args: Any, **given: Any) -> Any:
        if args or not is_active() or torch.jit.is_tracing():
            return make(*args, **given)
        pattern = _pattern_of(masking, given.get("mask_function", masking.causal_mask_function))
        shape = (given["batch_size"], 1, given["q_length"], given["kv_length"])
        is_simple = pattern.is_whole and given.get("attention_mask") is None and shape[2] == shape[3]
        if not (is_simple if pattern.packing is not None else pattern.is_whole or pattern.window is not None):
            # The mask itself then shows where each sequence starts.
            return make(**given)
        # A static cache moves its offset on before anything reads the mask.
        given = {name: x.clone() if isinstance(x, Tensor) else x for name, x in given.items()}
        positions = _positions(masking, pattern, given)
        start, evicted = positions.details.key_start, positions.details.evicted
        origin = Details(evicted=evicted if start is None else evicted - start) if pattern.window else Details()

        def compute() -> Tensor:
            return make(**{**given, "allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}).contiguous()

        dtype = given.get("dtype", torch.float32) if is_bias else torch.bool
        meaning = Meaning(positions if pattern.is_whole else None, origin, compute)
        return mask_for(meaning, shape, dtype, given.get("device", "cpu"))

    return mask_with_positions


def patch(masking: ModuleType) -> None:
    def describe(name: str, pattern: Callable[..., _Pattern]) -> None:
        """`pattern` takes the function that `name` makes, and then the arguments that it was made from."""

        @patches(masking, name)
        def described(make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            function = make(*args, **kwargs)
            return pattern(function, *args, *kwargs.values()) if is_active() else function

    def alike(function: Any, model: Any, is_whole: bool) -> _Pattern:
        own = _pattern_of(masking, model)
        return _Pattern(function, own.causal, own.window, own.packing, own.is_whole and is_whole)

    describe(
        "and_masks", lambda function, *parts: _intersection(function, [_pattern_of(masking, each) for each in parts])
    )
    describe("or_masks", lambda function, first, *_: alike(function, first, False))
    describe("sliding_window_causal_mask_function", lambda function, window: _Pattern(function, True, window))
    describe("sliding_window_bidirectional_mask_function", lambda function, reach: _Pattern(function, False, reach + 1))
    describe("packed_sequence_mask_function", lambda function, packing: _Pattern(function, packing=packing))
    # Only later releases have this. Within one sequence it changes no distance.
    if hasattr(masking, "remap_positions_for_packed_sequence"):
        describe("remap_positions_for_packed_sequence", lambda function, model, _: alike(function, model, True))
    for name in ("sdpa", "eager"):
        make = masking.ALL_MASK_ATTENTION_FUNCTIONS[name]
        masking.AttentionMaskInterface.register(name, _mask_function(masking, make, name == "eager"))

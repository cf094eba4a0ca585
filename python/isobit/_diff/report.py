"""Puts the outcome of a comparison into words."""

from collections.abc import Iterator

from .comparison import Comparison, Difference, Kind, OtherOps, Stretch, differing_scalars
from .log import Log, Op, Value
from .matching import Match, match, match_all, offsets
from .pairing import Pair

_MOST_NAMES = 6


class Report:
    def __init__(self, comparison: Comparison, a: Log, b: Log) -> None:
        self._comparison = comparison
        self._logs = a, b

    def lines(self) -> Iterator[str]:
        finding = self._comparison.finding
        if finding is None:
            yield from self._agreement()
        elif isinstance(finding, OtherOps):
            ending = ", whose results differ." if finding.results is Match.DIFFERENT else "."
            yield f"The runs take different ops{ending}"
            yield from self._other_ops(finding)
            if self._comparison.agreeing:
                yield f"Apart from that, they agree in {_ops(self._comparison.agreeing)}."
        else:
            yield from self._difference(finding)
        if finding is not None:
            yield from self._setups()
        for log in self._logs:
            if log.exception:
                yield f"The run of {log.name} ended with {log.exception}."

    def _agreement(self) -> Iterator[str]:
        comparison = self._comparison
        uncompared = _ops(len(comparison.uncompared)) if comparison.uncompared else ""
        if not comparison.has_batch:
            yield f"The runs agree in {_ops(comparison.agreeing)}."
            if uncompared:
                yield f"Not compared: {uncompared} whose results lie in memory that is not all initialised."
            return
        yield f"The row alone agrees with the row in the batch in {_ops(comparison.agreeing)}."
        if uncompared:
            yield f"Not compared: {uncompared} whose results combine the rows, or do not line up."
        if comparison.detours:
            yield "The runs also take some different ops, after which the row still agrees."

    def _difference(self, difference: Difference) -> Iterator[str]:
        kind, pair, name = difference
        if kind is Kind.INPUT:
            yield from self._input(pair, name)
        elif kind is Kind.SCALAR:
            yield f"A scalar argument of {pair.a.name} differs."
            yield from self._place(pair)
            yield self._scalar(pair, name)
        elif kind is Kind.RESULT:
            yield from self._result(pair, name)
        else:
            yield f"The results of {pair.a.name} have different shapes, and cannot be compared."
            yield from self._place(pair)
            yield self._tensors("result", name, pair.a.results, pair.b.results)
            yield "To compare a row with a batch, keep the batch off the last axis, or raise record's max_slices."

    def _result(self, pair: Pair, name: str) -> Iterator[str]:
        a, b = pair
        inputs = match_all(a.inputs, b.inputs)
        unmatched, scalars = [each for each in inputs if not inputs[each].agrees], differing_scalars(pair)
        is_shifted = _is_shifted(pair, name)
        if a.generator != b.generator:
            yield f"{a.name} drew other random numbers."
        elif is_shifted:
            yield f"The inputs of {a.name} hold the row's values, but at positions that do not correspond."
        elif unmatched or scalars:
            yield f"{a.name} is the first op whose results differ, but its arguments are not all alike."
        else:
            yield f"{a.name} is the first op whose inputs agree and whose results differ."
        yield from self._place(pair)
        # Of the lists that an optimizer passes, only the tensors beside the result matter.
        index = name[name.index("[") :] if "[" in name and len(inputs) > _MOST_NAMES else ""
        beside = [each for each in inputs if each.endswith(index)] or list(inputs)
        for each in (unmatched or beside)[:_MOST_NAMES]:
            yield self._tensors("input", each, a.inputs, b.inputs)
        for each in scalars:
            yield self._scalar(pair, each)
        yield self._tensors("result", name, a.results, b.results)
        if a.generator.partition(":")[0] != b.generator.partition(":")[0]:
            yield "The runs use different kinds of generator. Inside isobit.torch.mode(), all devices draw alike."
        elif a.generator != b.generator:
            yield "Its generator was in another state. Give both runs one seed, and the same draws before this one."
        elif a.generator and self._comparison.has_batch:
            yield "It is random, and a row's draws depend on its place in the batch. For dropout, call model.eval()."
        elif is_shifted:
            yield "If the batch is padded on the left, pass position_ids. If the model has dropout, call model.eval()."
        elif Match.CONTAINED in inputs.values() and not unmatched and not scalars:
            yield "The op gives a row other bits alone than in the batch."

    def _input(self, pair: Pair, name: str) -> Iterator[str]:
        a, b = pair.a.inputs.get(name), pair.b.inputs.get(name)
        for detour in self._comparison.detours:
            if detour.a.wrote(a) or detour.b.wrote(b):
                yield "The runs take different ops, whose results differ."
                yield from self._other_ops(detour)
                yield f"The difference first reaches an op that both take as `{name}` of {pair.a.name}."
                yield from self._place(pair)
                yield self._tensors("input", name, pair.a.inputs, pair.b.inputs)
                return
        yield f"An input of {pair.a.name} differs."
        yield from self._place(pair)
        yield self._tensors("input", name, pair.a.inputs, pair.b.inputs)
        if a is None or b is None:
            return
        if combiner := self._comparison.combiners.get(a.origin):
            yield f"It depends on {combiner.name}, which combines the rows of the batch."
            yield from _place_of(combiner, f"{combiner.number} in {self._logs[0].name}")
        elif a.unset or b.unset:
            yield "Its memory was allocated without values, as by torch.empty, and some may never have been written."
        elif match(a, b) is Match.CONTAINED:
            yield "One is part of the other, but no op gives a result for each row, so there is no row to compare."
        elif a.origin in self._comparison.uncompared:
            yield f"It comes from op {self._each(a.origin, b.origin)}, whose results could not be compared."
        elif a.origin and b.origin:
            yield (
                f"Op {self._each(a.origin, b.origin)} last wrote its memory, and showed no difference. So the runs "
                "take different views or copies of it, or something other than a PyTorch op changed it."
            )
        else:
            cause = "how it was initialised or loaded" if a.weight else "the data, and code that is not a PyTorch op"
            yield f"It came from outside the recorded ops: check {cause}."

    def _other_ops(self, detour: OtherOps) -> Iterator[str]:
        for log, stretch in zip(self._logs, (detour.a, detour.b), strict=True):
            if stretch.first is None:
                yield f"{log.name} {'takes no op here' if detour.rejoins else 'ends here'}."
            else:
                yield f"{log.name} takes {_names(stretch)}."
                yield from _place_of(stretch.first, str(stretch.first.number))

    def _setups(self) -> Iterator[str]:
        a, b = (log.setup for log in self._logs)
        for name in a:
            if name in b and a[name] != b[name]:
                yield f"The runs also differ in {name}: {self._each(a[name], b[name])}."

    def _each(self, a: object, b: object) -> str:
        return str(a) if a == b else f"{a} in {self._logs[0].name}, {b} in {self._logs[1].name}"

    def _place(self, pair: Pair) -> Iterator[str]:
        yield from _place_of(pair.a, self._each(pair.a.number, pair.b.number))
        if pair.a.device != pair.b.device:
            yield _row("device", self._each(pair.a.device, pair.b.device))

    def _scalar(self, pair: Pair, name: str) -> str:
        return _row("scalar", f"{name}: " + self._each(*(op.scalars.get(name, "the default") for op in pair)))

    def _tensors(self, role: str, name: str, in_a: dict[str, Value], in_b: dict[str, Value]) -> str:
        a, b = in_a.get(name), in_b.get(name)
        weight = f" ({a.weight})" if a and a.weight else ""
        types = [f"{each.dtype}{list(each.shape)}" if each else "absent" for each in (a, b)]
        remark = "; not comparable" if match(a, b) is Match.UNKNOWN else ""
        return _row(role, f"{name}{weight}: {self._each(*types)}{remark}")


def _is_shifted(pair: Pair, result: str) -> bool:
    """Whether an elementwise op's inputs have the row at different offsets along one axis of the batch."""
    a, b = pair
    shape = a.results[result].shape if result in a.results else ()
    allowed: dict[int, set[int]] = {}
    for name in a.inputs.keys() & b.inputs.keys():
        x, y = a.inputs[name], b.inputs[name]
        if any(size not in (1, whole) for size, whole in zip(x.shape[::-1], shape[::-1], strict=False)):
            return False
        for axis, starts in enumerate(zip(*offsets(x, y), strict=True)):
            if x.shape[axis] != y.shape[axis]:
                from_end = axis - len(x.shape)
                allowed[from_end] = allowed.get(from_end, set(starts)) & set(starts)
    return not all(allowed.values())


def _place_of(op: Op, number: str) -> Iterator[str]:
    place = op.place
    yield _row("op", number + (", during the backward pass" if place.backward else ""))
    if place.module_type:
        yield _row("module", f"{place.module} ({place.module_type})" if place.module else place.module_type)
    if place.line:
        yield _row("line", place.line)
    if place.user_line:
        yield _row("from", place.user_line)


def _row(label: str, text: str) -> str:
    return f"  {label:<8}{text}"


def _ops(count: int) -> str:
    return "1 op" if count == 1 else f"{count} ops"


def _names(stretch: Stretch) -> str:
    return ", ".join(stretch.names[:_MOST_NAMES]) + (" and more" if stretch.names[_MOST_NAMES:] else "")

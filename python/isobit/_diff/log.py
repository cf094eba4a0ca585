"""The log's format: a line of JSON for the header, for each op, and for the end. docs/differences.md defines it."""

import base64
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO, TypeVar

import numpy as np
from numpy.typing import NDArray

FORMAT = "isobit.torch.record"
VERSION = 1
_LONGEST_HEADER = 4096
_T = TypeVar("_T")


class LogError(Exception):
    """A file is not a whole log that this version can read."""


class Place(NamedTuple):
    """Where an op was called. In the backward pass, it is where the forward op was called."""

    module: str = ""
    module_type: str = ""
    line: str = ""
    user_line: str = ""
    backward: bool = False


@dataclass(slots=True)
class Value:
    """A tensor that an op read or wrote."""

    dtype: str
    shape: tuple[int, ...]
    fingerprint: str = ""
    # A fingerprint for each index into the leading axes.
    slices: NDArray[np.int64] | None = None
    # The number of the op that last wrote its memory, or 0.
    origin: int = 0
    # Its name, if it is a module's parameter or buffer.
    weight: str = ""
    # Whether some elements may never have been written.
    unset: bool = False


@dataclass(slots=True)
class Op:
    number: int
    name: str
    device: str
    place: Place
    scalars: dict[str, str]
    inputs: dict[str, Value]
    results: dict[str, Value]
    # The generator that it drew from, and a checksum of its state before the draw.
    generator: str = ""


def header_line(setup: dict[str, str]) -> str:
    return _line({"format": FORMAT, "version": VERSION, "setup": setup})


def op_line(op: Op) -> str:
    return _line(
        {"number": op.number, "op": op.name, "device": op.device}
        | _without_empty(op.place._asdict() | {"scalars": op.scalars, "generator": op.generator})
        | {"inputs": _encoded(op.inputs), "results": _encoded(op.results)}
    )


def end_line(count: int, exception: str) -> str:
    return _line({"end": count} | _without_empty({"exception": exception}))


def _line(fields: dict[str, Any]) -> str:
    return json.dumps(fields, separators=(",", ":")) + "\n"


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _encoded(values: dict[str, Value]) -> dict[str, Any]:
    encoded = {}
    for name, value in values.items():
        fields: dict[str, Any] = {"dtype": value.dtype, "shape": value.shape, "fingerprint": value.fingerprint}
        if value.slices is not None:
            fields["axes"] = value.slices.ndim
            fields["slices"] = base64.b64encode(value.slices.astype("<i8").tobytes()).decode()
        encoded[name] = fields | _without_empty({"origin": value.origin, "weight": value.weight, "unset": value.unset})
    return encoded


class Log:
    """Reads one op at a time, so its memory does not grow with the file."""

    def __init__(self, name: str, file: TextIO) -> None:
        self.name = name
        self.setup = self._read_header(file.readline(_LONGEST_HEADER))
        # These two are final once `ops` is exhausted.
        self.exception = ""
        self.error: LogError | None = None
        self.ops = self._until_error(self._read_ops(file))

    def _read_header(self, line: str) -> dict[str, str]:
        if not line:
            raise LogError(f"{self.name} is empty; write a log with `with isobit.torch.record(path):`")
        try:
            header = json.loads(line)
            if header["format"] != FORMAT:
                raise ValueError
            version = _typed(header["version"], int)
            if version != VERSION:
                way_out = "upgrade isobit" if version > VERSION else "record the run again"
                raise LogError(f"{self.name} has format version {version}, and this isobit reads {VERSION}; {way_out}")
            return _texts(header["setup"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise LogError(
                f"{self.name} is not a log of isobit.torch.record, or is cut short in its first line"
            ) from None

    def _until_error(self, ops: Iterator[Op]) -> Iterator[Op]:
        """The ops before a fault can still be compared."""
        try:
            yield from ops
        except LogError as error:
            self.error = error

    def _read_ops(self, file: TextIO) -> Iterator[Op]:
        count = 0
        for line in file:
            try:
                fields = _typed(json.loads(line), dict)
                if "end" in fields:
                    return self._read_end(fields, count, file)
                op = _decoded_op(fields)
                if op.number != count + 1:
                    raise ValueError(f"op {op.number} follows op {count}")
            except (ValueError, KeyError, TypeError, RecursionError) as cause:
                if not line.endswith("\n"):
                    break
                fault = f"it lacks {cause}" if isinstance(cause, KeyError) else getattr(cause, "msg", cause)
                raise LogError(f"{self.name} is damaged in line {count + 2} ({fault}); record the run again") from None
            count += 1
            yield op
        raise LogError(
            f"{self.name} is truncated after op {count}: its run was killed or is still going, or the file was cut "
            "short. Let the run leave its `with record(...)` block"
        )

    def _read_end(self, fields: dict[str, Any], count: int, rest: TextIO) -> None:
        if fields["end"] != count:
            raise ValueError(f"it counts {fields['end']} ops, and the log has {count}")
        if any(line.strip() for line in rest):
            raise ValueError("more follows the log's end")
        self.exception = _typed(fields.get("exception", ""), str)


def _typed(value: Any, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} where {kind.__name__} belongs")
    return value


def _texts(fields: Any) -> dict[str, str]:
    return {name: _typed(text, str) for name, text in _typed(fields, dict).items()}


def _decoded_op(fields: dict[str, Any]) -> Op:
    place = [_typed(fields.get(name, empty), type(empty)) for name, empty in Place._field_defaults.items()]
    return Op(
        _typed(fields["number"], int),
        _typed(fields["op"], str),
        _typed(fields["device"], str),
        Place(*place),
        _texts(fields.get("scalars", {})),
        {name: _decoded_value(each) for name, each in _typed(fields["inputs"], dict).items()},
        {name: _decoded_value(each) for name, each in _typed(fields["results"], dict).items()},
        _typed(fields.get("generator", ""), str),
    )


def _decoded_value(fields: Any) -> Value:
    shape = tuple(_typed(size, int) for size in _typed(fields["shape"], list))
    fingerprint, slices = _typed(fields["fingerprint"], str), None
    if len(bytes.fromhex(fingerprint)) != 8:
        raise ValueError("a fingerprint has 16 hex digits")
    if "slices" in fields:
        leading = shape[: _typed(fields["axes"], int)]
        slices = np.frombuffer(base64.b64decode(fields["slices"], validate=True), "<i8")
        if slices.size != math.prod(leading):
            raise ValueError(f"{slices.size} slices do not fit the shape {shape}")
        slices = slices.reshape(leading)
    return Value(
        _typed(fields["dtype"], str),
        shape,
        fingerprint,
        slices,
        _typed(fields.get("origin", 0), int),
        _typed(fields.get("weight", ""), str),
        _typed(fields.get("unset", False), bool),
    )

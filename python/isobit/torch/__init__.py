"""Runs unchanged PyTorch code on isobit: inside `with mode():`, or through `torch.compile(model, backend="isobit")`."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("isobit.torch needs PyTorch; run pip install torch", name="torch")

# The modules that are imported for no name fill the tables of lowerings, or patch PyTorch.
from . import _backward, _lowerings, _transformers  # noqa: F401
from ._audit import Audit, audit
from ._compiling import dynamo, tracing  # noqa: F401
from ._compiling.backend import backend
from ._digest import digest
from ._enable import enable
from ._mode import mode
from ._observing.observer import record
from ._paths import device_cases, optimizers  # noqa: F401
from ._ranks.accumulation import accumulate
from ._sampling import sequence_seeds
from ._settings import UnsupportedOpError
from ._transformers.trainer import AccumulateCallback

__all__ = [
    "AccumulateCallback",
    "Audit",
    "UnsupportedOpError",
    "accumulate",
    "audit",
    "backend",
    "digest",
    "enable",
    "mode",
    "record",
    "sequence_seeds",
]

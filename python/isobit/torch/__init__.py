"""Runs unchanged PyTorch code on isobit: inside `with mode():`, or through `torch.compile(model, backend="isobit")`."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("isobit.torch needs PyTorch; run pip install torch", name="torch")

# Importing these fills the table of lowerings.
from . import (  # noqa: F401
    _attention,
    _creation,
    _definitions,
    _indexing,
    _margin_losses,
    _pointwise,
    _preconditions,
    _products,
    _random,
    _reductions,
    _resampling,
)

# isort: split
# Importing these patches PyTorch.
from . import _backward, _device_cases, _dynamo, _optimizers  # noqa: F401
from ._audit import Audit, audit
from ._backend import backend
from ._digest import digest
from ._enable import enable
from ._mode import mode
from ._observer import record
from ._settings import UnsupportedOpError

__all__ = ["Audit", "UnsupportedOpError", "audit", "backend", "digest", "enable", "mode", "record"]

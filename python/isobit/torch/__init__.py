"""Runs unchanged PyTorch code on isobit: inside `with mode():`, or through `torch.compile(model, backend="isobit")`."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("isobit.torch needs PyTorch; run pip install torch", name="torch")

# Importing `_backward`, `dynamo`, `device_cases` and `optimizers` patches PyTorch.
from . import _backward, _lowerings  # noqa: F401
from ._audit import Audit, audit
from ._compiling import dynamo  # noqa: F401
from ._compiling.backend import backend
from ._digest import digest
from ._enable import enable
from ._mode import mode
from ._observing.observer import record
from ._paths import device_cases, optimizers  # noqa: F401
from ._settings import UnsupportedOpError

__all__ = ["Audit", "UnsupportedOpError", "audit", "backend", "digest", "enable", "mode", "record"]

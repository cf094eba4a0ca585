"""Linear algebra on the last two axes of arrays. The axes before them are a batch.

A matrix has the same bits on every device, alone or in any batch.
"""

from .._core import _LinAlgError

LinAlgError = _LinAlgError

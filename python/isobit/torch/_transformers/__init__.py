"""Takes over parts of the transformers library inside the mode, through that library's interfaces where it has them.

A mask alone cannot say how many keys a cache has dropped, and it grows with the square of the length. So the masks that
a model makes carry the positions that they stand for, and its attention function reads those.
"""

import functools

from .._patching import when_imported
from . import attention, experts, mamba, masks, trainer, trl

when_imported("transformers.masking_utils", masks.patch)
when_imported("transformers.modeling_utils", attention.patch)
when_imported("transformers.integrations.moe", experts.patch)
when_imported("transformers.trainer", trainer.patch)
for _family in mamba.FAMILIES:
    when_imported(f"transformers.models.{_family}.modeling_{_family}", mamba.patch)
for _module in trl.MODULES:
    when_imported(f"trl.{_module}", trl.patch)
for _method in trl.METHODS:
    when_imported(f"trl.trainer.{_method.lower()}_trainer", functools.partial(trl.patch_trainer, _method))

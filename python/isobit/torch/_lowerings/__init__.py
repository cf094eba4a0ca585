"""How isobit computes each ATen op. Importing these modules fills the tables in `table`."""

from . import (  # noqa: F401
    attention,
    channel_norms,
    creation,
    decompositions,
    experts,
    indexing,
    log_softmax,
    loss_scaling,
    margin_losses,
    pointwise,
    pooling,
    preconditions,
    products,
    random,
    reductions,
    resampling,
)

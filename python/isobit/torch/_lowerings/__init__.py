"""How isobit computes each ATen op. Importing these modules fills the tables in `table`."""

from . import (  # noqa: F401
    attention,
    creation,
    decompositions,
    distributions,
    indexing,
    log_softmax,
    loss_scaling,
    margin_losses,
    pointwise,
    preconditions,
    products,
    random,
    reductions,
    resampling,
    special,
)

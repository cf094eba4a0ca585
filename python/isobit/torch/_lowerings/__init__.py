"""How isobit computes each ATen op. Importing these modules fills the tables in `table`."""

from . import (  # noqa: F401
    attention,
    conv,
    bins,
    creation,
    ctc_loss,
    decompositions,
    distances,
    embedding_bag,
    indexing,
    log_softmax,
    loss_scaling,
    margin_losses,
    number_parts,
    order_statistics,
    pointwise,
    preconditions,
    products,
    random,
    reductions,
    resampling,
)

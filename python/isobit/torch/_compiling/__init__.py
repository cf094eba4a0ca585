"""isobit's back end for `torch.compile`, and what keeps its bits those of the mode."""

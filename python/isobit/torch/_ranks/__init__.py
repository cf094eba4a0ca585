"""Sums over the ranks of `torch.distributed`, and over the micro-batches of a step. docs/training.md defines them."""

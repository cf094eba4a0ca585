"""Makes PyTorch take the same path, and so call the same ops, on every device."""

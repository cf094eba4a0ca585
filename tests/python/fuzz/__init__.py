"""A differential fuzzer: random programs must give their models' bits on every device. See `python -m fuzz --help`."""

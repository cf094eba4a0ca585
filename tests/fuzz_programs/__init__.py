"""A differential fuzzer: random programs must give their models' bits on every device.

Run `python -m fuzz_programs --help` in tests/.
"""

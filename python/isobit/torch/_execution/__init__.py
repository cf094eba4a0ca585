"""Runs ATen ops on isobit: the recorder, and the tensors that go into it and come out."""

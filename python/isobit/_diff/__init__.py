"""`isobit diff`, and the logs that it compares. Nothing here needs PyTorch."""

"""`record`, which logs a fingerprint of each op for `isobit diff`."""

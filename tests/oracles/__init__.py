"""Independent models of what isobit must compute, in NumPy and mpmath."""

"""The kernels of user_kernels.py in other languages. Each module needs its own library."""

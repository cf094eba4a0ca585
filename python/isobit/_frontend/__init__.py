"""The kernel compiler's front end. It runs a Python function's syntax tree once, and C++ records what that does.

`kernel` is the entry point. It hands the function's `source` to `statements`, which uses `expressions`.
"""

"""The kernel compiler's front end. It runs a Python function's syntax tree once, and C++ records what that does.

`kernel` is the entry point. It takes a call's `arguments` apart, and picks one of its `versions`. That hands the
function's `source` to `statements`, which builds on `assignments`, `objects` and `expressions`.
"""

"""Follows a function's captures: what a compiled function or a kernel reads from outside, such as a global.

A guard is a check that a capture still has the value that it had when the function was traced. `watching` makes the
guards. It takes the names that the code uses from `usage`, and finds the objects behind those names with `walk`.
"""

"""Finds lost stores, which change an array that nobody reads afterwards, as `for row in x: row += 1` does.

In NumPy such a store would change `x`. isobit's arrays share no elements, so it is an error here.
"""

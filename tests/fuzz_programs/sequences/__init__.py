"""Random sequences of statements that mix features, checked against a NumPy model of what the manual promises.

A statement is Python text. The same text runs with isobit and with the model, so a failing sequence is its own script.
"""

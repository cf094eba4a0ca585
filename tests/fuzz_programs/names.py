"""The names of ops: those of the op table, and those that Python spells with signs."""

import re

import isobit as ib


def signature(function):
    return getattr(getattr(function, "__wrapped__", function), "__nb_signature__", [[""]])[0][0]


# The bindings give the rows of the op table, and no other function of arrays, arguments that have no names.
ARITIES = {
    name: len(re.findall(r"\barg\d?:", text))
    for name in dir(ib)
    if name[0] != "_" and re.fullmatch(r"def \w+\(arg0?: .*, /\) -> \S*Array", text := signature(getattr(ib, name)))
}

# For each special method, its sign and its function.
ARITHMETIC = {
    "add": ("+", "add"),
    "sub": ("-", "subtract"),
    "mul": ("*", "multiply"),
    "truediv": ("/", "divide"),
    "floordiv": ("//", "floor_divide"),
    "mod": ("%", "remainder"),
    "pow": ("**", "pow"),
    "and": ("&", "bitwise_and"),
    "or": ("|", "bitwise_or"),
    "xor": ("^", "bitwise_xor"),
    "lshift": ("<<", "bitwise_left_shift"),
    "rshift": (">>", "bitwise_right_shift"),
}
COMPARISONS = {
    "eq": ("==", "equal"),
    "ne": ("!=", "not_equal"),
    "lt": ("<", "less"),
    "le": ("<=", "less_equal"),
    "gt": (">", "greater"),
    "ge": (">=", "greater_equal"),
}
PREFIXES = {"neg": ("-", "negative"), "pos": ("+", "positive"), "invert": ("~", "bitwise_invert")}
UPDATES = ["set", "add", "multiply", "min", "max"]

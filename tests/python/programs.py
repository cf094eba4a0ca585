"""Random programs over random views and dtypes, built together with their expected results."""

import math

import numpy as np
import orders
import reference
from support import BOOL, COMPLEX, DTYPES, INTEGERS, ib_dtype, random_values

import isobit as ib

# Some have a rare branch, which a whole vector takes together.
MATH = ["exp", "log", "sin", "tanh", "sigmoid", "erf", "tan", "log1p", "atan"]
COMPLEX_MATH = ["abs", "reciprocal", "sqrt", "exp"]
SIZES = [1, 2, 3, 4, 5, 8, 12, 16, 17, 32, 33, 64, 100, 130, 256, 300, 1025]
MOST_ELEMENTS = 150_000


class Program:
    """Step i is (text, function, operands): the function takes a device and the arrays of those earlier steps."""

    def __init__(self, seed, most_moves=10):
        self.rng = np.random.default_rng(seed)
        self.steps = []
        self.expected = []
        self.edge_share = self.pick([0, 0, 0.002, 0.1])
        self.usual_dtype = self.pick([*DTYPES, *[np.dtype("float32")] * 8])
        self.input(self.shape(), self.usual_dtype)
        moves = [self.unary, self.math, self.binary, self.binary, self.binary, self.with_scalar, self.ternary]
        moves += [self.cast, self.reinterpret, self.view, self.view, self.reduce, self.reduce]
        moves += [self.along_axis, self.spread]
        for _ in range(self.rng.integers(2, most_moves)):
            self.pick(moves)(self.recent())
        self.outputs = sorted({len(self.steps) - 1, self.recent(), self.recent()})

    def __str__(self):
        lines = (
            f"v{i}: {x.dtype}{x.shape} = {text} {operands}"
            for i, ((text, _, operands), x) in enumerate(zip(self.steps, self.expected, strict=True))
        )
        return "\n".join([*lines, f"outputs {self.outputs}"])

    def run(self, device):
        """The outputs, still lazy. Nothing else holds the other arrays, so their buffers can be donated."""
        arrays = []
        for _, function, operands in self.steps:
            arrays.append(function(device, *(arrays[i] for i in operands)))
        return [arrays[i] for i in self.outputs]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def recent(self):
        return max(len(self.steps) - int(self.rng.geometric(0.6)), 0)

    def add(self, text, function, operands, expected):
        self.steps.append((text, function, operands))
        self.expected.append(np.asarray(expected))
        return len(self.steps) - 1

    def op(self, name, operands, expected, *arguments, **keywords):
        function = getattr(ib, name)
        return self.add(
            f"{name} {arguments} {keywords}",
            lambda _, *arrays: function(*arrays, *arguments, **keywords),
            operands,
            expected,
        )

    def shape(self):
        while (
            math.prod(shape := tuple(self.pick(SIZES) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))))
            > MOST_ELEMENTS
        ):
            pass
        return shape

    def input(self, shape, dtype):
        """A view of this shape into a larger, permuted array."""
        order = self.rng.permutation(len(shape)) if self.rng.random() < 0.4 else np.arange(len(shape))
        cuts = [(self.pick([0, 0, 0, 0, 1, 4]), self.pick([1, 1, 1, 1, 1, 2, -1])) for _ in shape]
        stored = np.array([start + size * abs(step) for (start, step), size in zip(cuts, shape, strict=True)], int)
        key = tuple(
            slice(start, None, step) if step > 0 else slice(size - 1, None, step)
            for (start, step), size in zip(cuts, shape, strict=True)
        )
        data, axes = random_values(self.rng, tuple(stored[order]), dtype, self.edge_share), np.argsort(order).tolist()
        return self.add(
            f"input {data.shape} {axes} {key}",
            lambda device: ib.permute_dims(ib.asarray(data, device=device), axes)[key],
            [],
            data.transpose(axes)[key],
        )

    def partner(self, *others):
        """An old or new array that broadcasts and promotes with the others."""
        shape = np.broadcast_shapes(*(self.expected[i].shape for i in others))
        dtypes = [dtype for dtype in DTYPES if all(reference.promote(dtype, self.expected[i].dtype) for i in others)]
        fitting = [
            i
            for i, x in enumerate(self.expected)
            if x.dtype in dtypes
            and x.ndim == len(shape)
            and all(a in (1, b) or b == 1 for a, b in zip(x.shape, shape, strict=True))
        ]
        fitting = [i for i in fitting if math.prod(np.broadcast_shapes(shape, self.expected[i].shape)) <= MOST_ELEMENTS]
        if fitting and self.rng.random() < 0.5:
            return self.pick(fitting)
        thinned = tuple(size if self.rng.random() < 0.8 else 1 for size in shape)
        return self.input(
            thinned[self.pick([0, 0, 0, 1]) :], self.pick([self.pick(dtypes), self.expected[others[0]].dtype])
        )

    def promoted(self, *operands):
        dtype = reference.promote(*(self.expected[i].dtype for i in operands))
        return [reference.astype(self.expected[i], dtype) for i in operands]

    def name_for(self, names, dtype):
        return self.pick([name for name in names if reference.models(name, dtype)])

    def unary(self, i):
        name = self.name_for(reference.UNARY, self.expected[i].dtype)
        self.op(name, [i], reference.apply(name, self.expected[i]))

    def math(self, i):
        """NumPy's bits differ here, so the interpreter's lone op is the model."""
        name = self.pick(COMPLEX_MATH if self.expected[i].dtype in COMPLEX else MATH)
        self.op(name, [i], np.array(getattr(ib, name)(ib.asarray(self.expected[i], device="interp"))))

    def binary(self, i):
        operands = self.rng.permutation([i, self.partner(i)]).tolist()
        a, b = self.promoted(*operands)
        name = self.name_for([*reference.BINARY, *["add", "subtract", "multiply"] * 5], a.dtype)
        values = [self.expected[j] for j in operands] if name in reference.LOGICAL else [a, b]
        self.op(name, operands, reference.apply(name, *values))

    def with_scalar(self, i):
        x = self.expected[i]
        if x.dtype != BOOL:
            name = self.name_for([name for name in reference.BINARY if name not in reference.LOGICAL], x.dtype)
            number = int(self.rng.integers(0, 100)) if x.dtype in INTEGERS else float(self.rng.standard_normal())
            self.op(name, [i], reference.apply(name, x, number), number)

    def ternary(self, i):
        j = self.partner(i)
        a, b = self.promoted(i, j)
        if self.rng.random() < 0.3 and a.dtype not in COMPLEX:
            self.op("fma", [i, j, i], reference.apply("fma", a, b, a))
        else:
            condition = self.input(self.expected[i].shape, BOOL)
            self.op("where", [condition, i, j], np.where(self.expected[condition], a, b))

    def cast(self, i):
        dtype = self.pick([BOOL, *COMPLEX] if self.expected[i].dtype in COMPLEX else DTYPES)
        self.op("astype", [i], reference.astype(self.expected[i], dtype), ib_dtype(dtype))

    def reinterpret(self, i):
        x = self.expected[i]
        dtype = self.pick([dtype for dtype in DTYPES if dtype != BOOL and dtype.itemsize == x.itemsize])
        self.add(f"view {dtype}", lambda _, array: array.view(ib_dtype(dtype)), [i], x.view(dtype))

    def view(self, i):
        x = self.expected[i]
        kind = self.pick(["permute", "slice", "reshape", "reshape", "broadcast"])
        if kind == "permute":
            axes = self.rng.permutation(x.ndim).tolist()
            self.op("permute_dims", [i], x.transpose(axes), axes)
        elif kind == "slice":
            key = tuple(
                self.pick([slice(None), slice(size // 3, None), slice(None, None, -1), slice(None, None, 2), size // 2])
                for size in x.shape
            )
            self.add(f"slice {key}", lambda _, array: array[key], [i], x[key])
        elif kind == "reshape":
            inner = self.pick([size for size in [*SIZES, x.size] if x.size % size == 0])
            shape = self.pick([(-1,), (-1, inner), (inner, -1), (-1, 1, inner)])
            self.op("reshape", [i], x.reshape(shape), shape)
        elif x.size * 3 <= MOST_ELEMENTS:
            self.op("broadcast_to", [i], np.broadcast_to(x, (3, *x.shape)), (3, *x.shape))

    def reduce(self, i):
        x = self.expected[i]
        name, model = self.pick([("sum", reference.tree_sum), ("sum", reference.tree_sum), ("max", reference.tree_max)])
        if x.dtype in COMPLEX:
            name, model = "sum", reference.tree_sum
        axes = tuple(self.rng.permutation(x.ndim)[: self.pick([1, 1, 1, 2, 2, 0])].tolist())
        keywords = {"axis": self.pick([axes, axes, axes, None]), "keepdims": self.pick([False, True])}
        self.op(name, [i], model(x, **keywords), **keywords)

    def along_axis(self, i):
        x = self.expected[i]
        if x.ndim == 0 or x.size == 0:
            return
        models = {name: getattr(orders, name) for name in ("prod", "cumulative_sum", "cumulative_prod")}
        if x.dtype not in COMPLEX:
            models |= {"var": orders.var, "argmin": lambda x, axis: orders.widened(x).argmin(axis)}
        name, axis = self.pick([*models, "cumulative_sum"]), int(self.rng.integers(-1, x.ndim))
        self.op(name, [i], models[name](x, axis), axis)

    def spread(self, i):
        """A reduction, broadcast back over its elements."""
        x = self.expected[i]
        if x.ndim == 0 or x.size == 0 or x.dtype in COMPLEX:
            return
        axis = self.pick([-1, -1, -1, 0, None, tuple(range(x.ndim // 2, x.ndim))])
        top = self.op("max", [i], reference.tree_max(x, axis, True), axis=axis, keepdims=True)
        with np.errstate(invalid="ignore"):
            is_top = self.op("equal", [i, top], x == self.expected[top])
        last = self.op("where", [is_top, top, i], np.where(self.expected[is_top], self.expected[top], x))
        if self.rng.random() < 0.5:
            expected = orders.softmax(self.expected[last], axis)
            self.add(f"softmax {axis}", lambda _, array: ib.nn.softmax(array, axis), [last], expected)

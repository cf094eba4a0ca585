"""Where isobit.torch is not PyTorch: the ops of its table that are refused, and the results that differ on purpose."""

# At least one sample of each raises UnsupportedOpError.
_REFUSED = """
chalf linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve sparse.mm.reduce
sparse.sampled_addmm to_sparse
"""
REFUSED = set(_REFUSED.split())

_STATISTICS = "Saved statistics are float32 and have an element for each channel, as on CUDA. The CPU's kernel differs."
_UNINITIALISED = "PyTorch leaves the memory as it finds it, and isobit gives zeros."
_TIES = "Ties keep their order, and in PyTorch they need not."
_SIGNS = "The sign of each vector follows isobit's rule, where PyTorch has none."
_SORTED = "The eigenvalues are sorted, and PyTorch's are not."
_EMPTY_OUT = "PyTorch fails to resize an empty `out` here."
_SAVED = dict.fromkeys(["result 1", "result 2"], _STATISTICS)
_SAVED_IN_OUT = dict.fromkeys(["out, resized", "out, with gaps"], _STATISTICS)
_WITH_SIGNS = dict.fromkeys(["gradient 0", "out, resized", "out, with gaps"], _SIGNS)

# By op, and then by the part of an outcome or the kind of test, with the reason.
DEVIATIONS = {
    **dict.fromkeys(["native_batch_norm", "_native_batch_norm_legit"], _SAVED | _SAVED_IN_OUT),
    **{
        name: {"values": _UNINITIALISED}
        for name in ["empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"]
    },
    "addbmm": {"in place": "PyTorch resizes an input that is broadcast, and isobit raises, as for `addmm_`."},
    "as_strided.partial_views": {"in place": "It reads outside its input, where a copy of the input has other values."},
    **{
        name: {"out, with gaps": "PyTorch's kernel ignores the strides of `out`."}
        for name in ["narrow_copy", "nn.functional.avg_pool3d"]
    },
    **{name: {"out": "With one axis, PyTorch never writes `out`."} for name in ["fft.ihfft2", "fft.ihfftn"]},
    "linalg.eig": {"values": _SORTED, "call": "Under any mode, PyTorch does not check that a loss ignores the phases."},
    "linalg.eigvals": {"values": _SORTED},
    "linalg.eigh": {"result 1": _SIGNS} | _WITH_SIGNS,
    **{name: dict.fromkeys(["result 0", "result 2"], _SIGNS) | _WITH_SIGNS for name in ["linalg.svd", "svd"]},
    "nn.functional.dropout": {"in place": "It is another op in place, which makes another mask of the same draw."},
    "normal": {"out, resized": _EMPTY_OUT},
    "normal.number_mean": {"out, resized": _EMPTY_OUT},
}
IN_BFLOAT16 = {
    **dict.fromkeys(["native_layer_norm", "_batch_norm_with_update"], _SAVED),
    **{name: dict.fromkeys(["result 1", "argument 2", "gradient 0"], _TIES) for name in ["sort", "topk"]},
    **{name: {"out, wider": "PyTorch takes a wider `out` only if some axis is kept."} for name in ["std", "var"]},
    "argsort": {"result 0": _TIES},
    "mode": dict.fromkeys(["result 1", "argument 2", "gradient 0"], _TIES),
    "msort": {"gradient 0": _TIES},
    **{
        f"_segment_reduce.{name}": {
            "gradient 0": "Equal extremes share a gradient, and in PyTorch only a positive one."
        }
        for name in ["lengths", "offsets"]
    },
}

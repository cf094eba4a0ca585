"""One autocast list for every device. An op has PyTorch's policy for CUDA, or that for the CPU if CUDA has none."""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

_Keywords = dict[str, Any]


class Policy(enum.Enum):
    """The dtype that an op's operands are cast to. Those of float64 are never cast."""

    AUTOCAST_DTYPE = enum.auto()
    FLOAT32 = enum.auto()
    WIDEST_OPERAND = enum.auto()


# PyTorch's lists reach these through an op that only one device uses.
_RECURRENT = "gru lstm rnn_relu rnn_tanh"
_NAMES = {
    Policy.AUTOCAST_DTYPE: f"""
        _addmm_activation _convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
        conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_multi_dot linalg_vecdot
        linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention {_RECURRENT}
    """,
    Policy.FLOAT32: """
        acos asin cosh erfinv exp expm1 log log10 log1p log2 polar pow reciprocal rsqrt sinh softplus tan
        view_as_complex fake_quantize_per_tensor_affine

        cumprod cumsum logsumexp nanquantile prod quantile sum trace
        group_norm layer_norm log_softmax native_layer_norm softmax
        cdist cosine_similarity dist frobenius_norm linalg_matrix_norm linalg_vector_norm norm nuclear_norm pdist renorm

        binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy_loss ctc_loss
        hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
        multilabel_margin_loss multilabel_margin_loss_forward nll_loss nll_loss2d poisson_nll_loss smooth_l1_loss
        soft_margin_loss triplet_margin_loss

        _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
        _upsample_nearest_exact3d upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
        upsample_nearest2d upsample_nearest3d upsample_trilinear3d grid_sampler_2d grid_sampler_3d
        adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d fractional_max_pool2d fractional_max_pool3d max_pool3d
        max_unpool2d max_unpool3d reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
        replication_pad3d

        fft_fft fft_fft2 fft_fftn fft_hfft fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft fft_irfft2 fft_irfftn
        fft_rfft fft_rfft2 fft_rfftn stft

        _lu_with_info cholesky cholesky_inverse cholesky_solve geqrf inverse linalg_cholesky linalg_cholesky_ex
        linalg_cond linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_householder_product linalg_inv
        linalg_inv_ex linalg_lstsq linalg_matrix_rank linalg_qr linalg_solve linalg_svd linalg_svdvals linalg_tensorinv
        linalg_tensorsolve lu_solve orgqr ormqr pinverse qr svd triangular_solve
    """,
    Policy.WIDEST_OPERAND: """
        addcdiv addcmul atan2 bilinear cat cross dot grid_sampler index_copy index_put scatter_add stack tensordot vdot
    """,
}


def is_listed_by_pytorch(op_name: str) -> bool:
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(op_name, key) for key in ("AutocastCPU", "AutocastCUDA"))


def _overloads(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name)
    ops = [getattr(packet, overload) for overload in packet.overloads()]
    known = [op for op in ops if torch._C._dispatch_has_kernel(op.name())]
    return [op for op in known if name in _RECURRENT.split() or is_listed_by_pytorch(op.name())]


POLICIES = {op: policy for policy, names in _NAMES.items() for name in names.split() for op in _overloads(name)}


def cast_arguments(policy: Policy, args: Sequence[Any], kwargs: _Keywords) -> tuple[Sequence[Any], _Keywords] | None:
    """None where autocast is off.

    PyTorch remembers the cast of a weight, outside `torch.compile` only. Then the gradients from a weight's uses are
    summed in 16 bits. Here each use has a cast of its own, so they are always summed in the weight's dtype.
    """
    if not torch._C._is_any_autocast_enabled():
        return None
    leaves = pytree.arg_tree_leaves(*args, **kwargs)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    device = next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return None
    if any(isinstance(leaf, torch.dtype) for leaf in leaves):
        return args, kwargs
    dtype = _dtype_for(policy, device, {tensor.dtype for tensor in tensors if _is_cast(tensor)})
    return pytree.tree_map_only(torch.Tensor, lambda x: x.to(dtype) if _is_cast(x) else x, (args, kwargs))  # type: ignore[no-any-return]


def _is_cast(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.dtype != torch.float64)


def _dtype_for(policy: Policy, device: str, given: set[torch.dtype]) -> torch.dtype:
    if policy is Policy.AUTOCAST_DTYPE:
        return torch.get_autocast_dtype(device)
    return given.pop() if policy is Policy.WIDEST_OPERAND and len(given) == 1 else torch.float32

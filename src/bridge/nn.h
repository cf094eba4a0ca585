#pragma once

#include "isobit/channel_norms.h"
#include "isobit/products.h"

// The parts of layers that the lowerings of PyTorch's ops need.
namespace isobit::bridge {

/// Those of `nn::group_norm`, as (batch, groups).
nn::Statistics group_statistics(const Array& x, std::int64_t groups);
/// The same values. They are stored, so that a kernel which broadcasts them only has to load them.
Array stored_apart(const Array& x);
/// Does `grouped_matmul` with no check, for offsets that cannot be wrong.
Array grouped_matmul_in_range(const Array& a, const Array& b, const Array& offsets, const ProductOptions& options);

}  // namespace isobit::bridge

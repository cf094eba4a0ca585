#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "isobit/reduction.h"

// docs/products.md defines every result.
namespace isobit {

struct ProductOptions {
  /// The result's dtype. If it is wider than the usual accumulators, the products are added up in it.
  std::optional<DType> dtype{};
  /// It is `tree`, or for 16-bit floats it may be `hopper` or `ampere`.
  Ordering ordering = Ordering::tree;
};

/// The matrix product over the last two axes. The others broadcast, and an operand of one axis is a vector.
Array matmul(const Array& a, const Array& b, const ProductOptions& options = {});

/// A matmul for each group of a stretch of rows, as in a mixture of experts. `offsets` has an integer for each group,
/// which says where it ends. It is checked on the device, as indices are.
///
/// With `a` of (rows, k) and `b` of (groups, k, n), each group of rows is multiplied by its own matrix, which gives
/// (rows, n). With `a` of (m, rows) and `b` of (rows, n), each group is summed apart, which gives (groups, m, n).
Array grouped_matmul(const Array& a, const Array& b, const Array& offsets, const ProductOptions& options = {});

/// The sums of conj(a) · b along an axis, which counts in each operand. The others broadcast.
Array vecdot(const Array& a, const Array& b, std::int64_t axis = -1, const ProductOptions& options = {});

/// The sums of a · b over pairs of axes, in row-major order of the pairs as they are listed.
Array tensordot(const Array& a, const Array& b, const Axes& of_a, const Axes& of_b, const ProductOptions& options = {});
/// Over the last `count` axes of `a` and the first of `b`.
Array tensordot(const Array& a, const Array& b, std::int64_t count = 2, const ProductOptions& options = {});

/// Sums of products, written with NumPy's subscripts, as in "ij,jk->ik". The order in which the operands are contracted
/// follows from the subscripts alone.
Array einsum(std::string_view subscripts, const std::vector<Array>& operands, const ProductOptions& options = {});

}  // namespace isobit

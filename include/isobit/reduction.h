#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>

#include "isobit/array.h"
#include "isobit/ordering.h"

// docs/reductions.md defines every result.
namespace isobit {

/// The axes to reduce. An empty list reduces none; `all_axes` reduces every one.
struct ReducedAxes {
  ReducedAxes(std::nullopt_t /*all*/) {}
  ReducedAxes(Axes axes) : listed(std::move(axes)) {}
  ReducedAxes(std::initializer_list<std::int64_t> axes) : listed(axes) {}
  ReducedAxes(std::int64_t axis) : listed(Axes{axis}) {}

  std::optional<Axes> listed;
};
inline constexpr std::nullopt_t all_axes = std::nullopt;

struct ReduceOptions {
  bool keepdims = false;
  /// The result's dtype. The elements are cast to it first, unless the result is a position, a count or a truth.
  std::optional<DType> dtype{};
  Ordering ordering = Ordering::tree;
};

/// Bool and integers give int64, or uint64 if unsigned.
Array sum(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});
/// Its dtype is that of `sum`. In the tree order, real floats neither overflow nor underflow on the way.
Array prod(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});

/// NaN wins, and -0 < +0. Reducing an empty axis is a ValueError.
Array max(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});
Array min(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});

/// The row-major position among the reduced axes of the first NaN, or else of the first extreme.
Array argmax(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});
Array argmin(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});

Array all(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});
Array any(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});
Array count_nonzero(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});

/// sum(x) / N. Here and below, bool and integers give `default_dtype()`.
Array mean(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});

struct VarianceOptions {
  bool keepdims = false;
  std::optional<DType> dtype{};
  Ordering ordering = Ordering::tree;
  double correction = 0;
};
/// sum(|x - mean|²) / (N - correction), or NaN if that divisor is not positive.
Array var(const Array& x, const ReducedAxes& axes = all_axes, const VarianceOptions& options = {});
Array std(const Array& x, const ReducedAxes& axes = all_axes, const VarianceOptions& options = {});

struct NormOptions {
  bool keepdims = false;
  std::optional<DType> dtype{};
  Ordering ordering = Ordering::tree;
  double ord = 2;
};
/// sum(|x|^ord)^(1/ord). An infinite `ord` gives an extreme of |x|, and 0 counts what is not zero.
Array vector_norm(const Array& x, const ReducedAxes& axes = all_axes, const NormOptions& options = {});

struct ScanOptions {
  /// The result starts with the sum or product of nothing, and is one longer.
  bool include_initial = false;
  std::optional<DType> dtype{};
  /// A scan has only the tree order.
  Ordering ordering = Ordering::tree;
};
/// Element i is the `sum` of the first i + 1, bit for bit. An array of more than one axis needs `axis`.
Array cumulative_sum(const Array& x, std::optional<std::int64_t> axis = {}, const ScanOptions& options = {});
/// Element i is the `prod` of the first i + 1, bit for bit.
Array cumulative_prod(const Array& x, std::optional<std::int64_t> axis = {}, const ScanOptions& options = {});
/// Element i is the `max`, or the `min`, of the first i + 1.
Array cumulative_max(const Array& x, std::optional<std::int64_t> axis = {});
Array cumulative_min(const Array& x, std::optional<std::int64_t> axis = {});

}  // namespace isobit

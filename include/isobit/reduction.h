#pragma once

#include <initializer_list>
#include <optional>
#include <utility>

#include "isobit/array.h"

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
  /// The elements are cast to this dtype first, and the result has it.
  std::optional<DType> dtype{};
};

/// Adds in the tree order. Bool and integers give int64, or uint64 if unsigned.
Array sum(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});

/// NaN wins, and -0 < +0. Reducing an empty axis is a ValueError.
Array max(const Array& x, const ReducedAxes& axes = all_axes, const ReduceOptions& options = {});

}  // namespace isobit

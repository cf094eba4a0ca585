#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "isobit/array.h"

namespace isobit {

/// Starts computing the arrays. Those given together can share kernels.
void eval(const std::vector<Array>& arrays);
void eval(const std::same_as<Array> auto&... arrays) { eval(std::vector<Array>{arrays...}); }

/// One fused kernel of an `Explanation`, or one op that has launches of its own.
struct KernelInfo {
  /// A kernel's ops, joined: "sigmoid_tanh_multiply_sum". An op's own name, or that of a user's kernel.
  std::string name;
  /// What a kernel iterates over, after adjacent axes are merged; reduced axes come last. For an op, the shape of its
  /// first result.
  Shape shape;
  int inputs = 0;
  int outputs = 0;
  /// The schedule of each launch on the arrays' device. A long reduction takes more than one.
  std::vector<std::string> launches{};
  /// Gives its source for "cpu", "cuda", "hip", "metal" or "opencl", whether or not this machine has one, or its "ir".
  std::function<std::string(std::string_view target)> source{};
};

struct Explanation {
  std::vector<KernelInfo> kernels;
  /// The ops that are no fused kernel, such as sorts, scatters and users' kernels.
  std::vector<KernelInfo> ops;
  /// The names of those ops.
  std::vector<std::string> routines;
};

/// The kernels that `eval` would run now. Runs and compiles nothing.
Explanation explain(const std::vector<Array>& arrays);
Explanation explain(const std::same_as<Array> auto&... arrays) { return explain(std::vector<Array>{arrays...}); }

std::string to_string(const KernelInfo& kernel);
std::string to_string(const Explanation& explanation);

}  // namespace isobit

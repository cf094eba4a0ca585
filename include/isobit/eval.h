#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "isobit/array.h"

namespace isobit {

namespace fusion {
struct Problem;
}

/// Starts computing the arrays. Those given together can share kernels.
void eval(const std::vector<Array>& arrays);
void eval(const std::same_as<Array> auto&... arrays) { eval(std::vector<Array>{arrays...}); }

/// One fused kernel of an `Explanation`.
class KernelInfo {
 public:
  KernelInfo(std::shared_ptr<const fusion::Problem> problem, Device device);

  /// Its ops, joined: "sigmoid_tanh_multiply_sum".
  std::string name;
  /// What it iterates over, after adjacent axes are merged; reduced axes come last.
  Shape shape;
  int inputs = 0;
  int outputs = 0;
  /// The schedule of each launch on the arrays' device. A long reduction takes more than one.
  std::vector<std::string> launches;

  /// Its source for "cpu", "cuda", "hip", "metal" or "opencl", whether or not this machine has one, or its "ir".
  std::string source(std::string_view target) const;

 private:
  std::shared_ptr<const fusion::Problem> problem_;
  Device device_;
};

struct Explanation {
  std::vector<KernelInfo> kernels;
  /// The ops that are no fused kernel, such as "sort" and "scatter".
  std::vector<std::string> routines;
};

/// The kernels that `eval` would run now. Runs and compiles nothing.
Explanation explain(const std::vector<Array>& arrays);
Explanation explain(const std::same_as<Array> auto&... arrays) { return explain(std::vector<Array>{arrays...}); }

std::string to_string(const KernelInfo& kernel);
std::string to_string(const Explanation& explanation);

}  // namespace isobit

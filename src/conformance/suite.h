#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "isobit/array.h"

// The golden suite compares a device's results with digests.inc, where a case is a row and a dtype is a column.
namespace isobit::conformance {

/// Makes inputs of one dtype on the host, from fixed seeds. Each `number` gives different values.
struct Inputs {
  Device device;
  DType dtype;
  /// How many times `varied` repeats itself.
  int repeats = 1;
  /// The results of `varied` are kept, since cases that get the same arrays can share kernels.
  mutable std::map<int, Array> made{};

  /// Has pairs of edge values, random bits and values of ordinary sizes. For a 16-bit float, it has every value. The
  /// length is odd, so each repeat falls on other lanes of a vector.
  Array varied(int number) const;
  /// The length of one repeat.
  std::int64_t varied_size() const;
  /// Has one short row of edge values, and many of ordinary values.
  Array rows() const;
  /// Has small integers, or floats from -4 to 4, from which no case computes a subnormal.
  Array tame(const Shape& shape, int number = 0) const;
  /// Has int64 values below `bound`. A skewed draw favours 0.
  Array indices(const Shape& shape, std::int64_t bound, bool is_skewed = false) const;
};
/// A short name, which keeps a case on one line.
using In = const Inputs&;

struct Case {
  std::string name;
  std::vector<DType> dtypes;
  /// Records the result. A TypeError counts as a result too, and digests.inc pins it.
  std::function<Array(const Inputs&)> run;
  /// A dtype that the device must have besides that of the inputs.
  DType also_needs = bool_;
};

struct CaseGroup {
  std::string name;
  std::vector<Case> cases;
  /// If set, the results repeat as `Inputs::varied` does, and those of one dtype are evaluated together.
  bool is_elementwise = false;
  bool meets_subnormals = false;
};

/// These two run every function on every dtype.
CaseGroup elementwise_cases();
CaseGroup row_cases();
/// Together, these reach every family of kernels.
CaseGroup schedule_cases();
CaseGroup matmul_cases();
CaseGroup conv_cases();
CaseGroup fft_cases();
CaseGroup indexing_cases();
CaseGroup sequence_cases();
/// It joins the cases of the families that follow it.
CaseGroup linalg_cases();
std::vector<Case> spectral_cases();
std::vector<Case> triangular_cases();
std::vector<Case> orthogonal_cases();
std::vector<Case> plain_linalg_cases();
CaseGroup pooling_cases();
CaseGroup creation_cases();
CaseGroup kernel_cases();
CaseGroup small_array_cases();
/// The functions and draws that iterate, or that only `isobit.torch` calls.
CaseGroup special_cases();

/// Selects the cases and dtypes that the filters name. If they name no case, or no dtype, it keeps all of those.
std::vector<CaseGroup> choose_groups(std::span<const std::string> filters);

struct Outcome {
  int passed = 0;
  /// A case is skipped if the device lacks a dtype that it needs.
  int skipped = 0;
  /// One line of text for each failure.
  std::vector<std::string> failures{};
};

/// Compares a device's results with the pinned digests.
Outcome run(const CaseGroup& group, const Device& device);

/// Computes the text of digests.inc on the interpreter.
std::string compute_digests();

}  // namespace isobit::conformance

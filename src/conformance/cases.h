#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/operands.h"

// The golden suite compares a device's results with digests.inc, where a case is a row and a dtype is a column.
namespace isobit::conformance {

struct Case {
  std::string name;
  std::vector<DType> dtypes;
  /// Records the result. A TypeError counts as a result too, and digests.inc pins it.
  std::function<Array(const Operands&)> run;
  /// A dtype that the device must have besides that of the inputs.
  DType also_needs = bool_;
};

struct Group {
  std::string name;
  std::vector<Case> cases;
  /// If set, the results repeat as `Inputs::varied` does, and those of one dtype are evaluated together.
  bool is_elementwise = false;
  bool meets_subnormals = false;
};

/// These two run every function on every dtype.
Group elementwise_cases();
Group row_cases();
/// Together, these reach every family of kernels.
Group schedule_cases();
Group product_cases();
Group indexing_cases();
Group creation_cases();
Group kernel_cases();

}  // namespace isobit::conformance

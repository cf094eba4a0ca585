#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/operands.h"

// The golden suite. A case is a row of digests.inc, and each of its dtypes a column.
namespace isobit::conformance {

struct Case {
  std::string name;
  std::vector<DType> dtypes;
  /// Records the result. A TypeError is an answer too, and is pinned like any other.
  std::function<Array(const Operands&)> run;
  /// A dtype that it needs besides that of its operands.
  DType also_needs = bool_;
};

struct Group {
  std::string name;
  std::vector<Case> cases;
  /// Its results on one dtype repeat as `Operands::varied` does, and are evaluated together to share kernels.
  bool is_elementwise = false;
  bool meets_subnormals = false;
};

/// Every function on every dtype.
Group elementwise_cases();
Group row_cases();
/// Between them, every family of kernel.
Group schedule_cases();
Group product_cases();
Group indexing_cases();
Group creation_cases();
Group kernel_cases();

}  // namespace isobit::conformance

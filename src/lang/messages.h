#pragma once

#include <string>
#include <vector>

#include "isobit/dtype.h"
#include "isobit/scalar.h"

// What a kernel's prints and failures bring back. The host makes their text, so it is the same for every device.
namespace isobit::lang {

/// One print or failure that a call has reached.
struct Message {
  struct Value {
    Scalar number;
    DType dtype;
  };

  std::string format;
  std::vector<Value> values{};
  bool is_failure = false;

  /// Throws a ValueError if the format does not fit the values.
  std::string text() const;
};

}  // namespace isobit::lang

#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "isobit/array.h"

// What the row ops and the norms of channels share.
namespace isobit::ops {

/// The real float that `x` and the parameters promote to. They must be on one device.
DType norm_dtype(std::string_view op, const Array& x, std::initializer_list<std::optional<Array>> parameters);
void check_eps(std::string_view op, double eps);

}  // namespace isobit::ops

#pragma once

#include <string_view>

#include "base/target.h"

// The one place that knows the back ends by name. It also defines most of isobit/device.h.
namespace isobit::runtime {

/// A typical device of the named back end, for showing source without having one. Throws ValueError.
Target typical_target(std::string_view backend);

}  // namespace isobit::runtime

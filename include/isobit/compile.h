#pragma once

#include <functional>
#include <vector>

#include "isobit/array.h"

namespace isobit {

/// A function of arrays, which may assign new values to its arguments.
using ArrayFunction = std::function<std::vector<Array>(std::vector<Array>& arguments)>;

/// The same function, with the same bits. It is traced once for each signature, which is the arguments' shapes, dtypes
/// and device, and from then on its launches are replayed. It may not wait for a value that it computes.
///
/// It is traced again after an Array that it captured is assigned to or destroyed. No other change can be seen: a
/// captured number or pointer keeps the value that it had in the trace.
ArrayFunction compile(ArrayFunction function);

}  // namespace isobit

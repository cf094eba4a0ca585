#pragma once

#include "bindings.h"

namespace isobit::python {

/// A part of `bind_language`.
void bind_small_arrays(nb::module_& module);

}  // namespace isobit::python

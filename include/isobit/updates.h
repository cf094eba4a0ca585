#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "isobit/array.h"

namespace isobit::ops {
class Recording;
}

// Finds the stores that nobody could see. For Kernel, and for language bindings.
namespace isobit::detail {

/// Whether it is a slice or another view of an array that somebody holds, or lies in shared memory. A store to it does
/// not reach those.
bool is_view(const Array& x);

/// An argument that a kernel stores to.
struct StoredArgument {
  int position;
  std::string_view name;
  bool is_returned;
};
std::vector<StoredArgument> stored_arguments(const ops::Recording& recording);

/// Throws the TypeError for a function that stores to an argument that is a temporary view.
[[noreturn]] void refuse_lost_store(std::string_view function, std::string_view argument, const Array& view);

/// Refuses a kernel's store to a temporary view that it does not return. An argument that is no temporary is null.
void require_visible_stores(const ops::Recording& recording, std::span<const Array* const> temporaries);

}  // namespace isobit::detail

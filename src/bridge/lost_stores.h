#pragma once

#include "isobit/kernel.h"

// Finds the stores that nobody could see, because they go to a temporary view.
namespace isobit::bridge {

/// Whether `x` is a slice or another view of an array that somebody holds, or lies in shared memory. A store to it does
/// not reach those.
bool is_view(const Array& x);

/// An argument that a kernel stores to.
struct StoredArgument {
  int position;
  std::string_view name;
  bool is_returned;
};
std::vector<StoredArgument> stored_arguments(const lang::Recording& recording);

/// Throws the TypeError for a function that stores to an argument that is a temporary view.
[[noreturn]] void refuse_lost_store(std::string_view function, std::string_view argument, const Array& view);

}  // namespace isobit::bridge

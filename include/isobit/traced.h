#pragma once

#include <concepts>

namespace isobit {

/// The base of what stands for a number inside a kernel. The elementwise functions and operators record it there.
struct Traced {};

namespace detail {
template <class... Operands>
concept AnyTraced = (std::derived_from<Operands, Traced> || ...);
}  // namespace detail

}  // namespace isobit

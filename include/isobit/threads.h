#pragma once

#include <cstdint>
#include <memory>

// What language bindings must know about the calling thread, and tell about it.
namespace isobit::detail {

/// Planning and launching need this much stack. A CPU kernel may need more.
inline constexpr std::int64_t least_stack_bytes = 256 << 10;

/// Throws Error if the calling thread has less stack left than this.
void require_stack(std::int64_t bytes = least_stack_bytes);

/// The calling thread counts as ended once this is destroyed, which may be before the system ends it.
std::shared_ptr<void> thread_lifetime();

}  // namespace isobit::detail

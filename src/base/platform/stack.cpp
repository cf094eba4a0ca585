#include <pthread.h>

#include <bit>

#include "base/threads.h"

namespace isobit::platform {
namespace {

struct StackRange {
  int64_t lowest = 0;
  int64_t bytes = 0;
};

#ifdef __APPLE__
StackRange own_stack() {
  const auto bytes = static_cast<int64_t>(pthread_get_stacksize_np(pthread_self()));
  return {std::bit_cast<int64_t>(pthread_get_stackaddr_np(pthread_self())) - bytes, bytes};
}
#else
StackRange own_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  return {std::bit_cast<int64_t>(lowest), static_cast<int64_t>(bytes)};
}
#endif

}  // namespace

int64_t stack_left() {
  thread_local const StackRange stack = own_stack();
  const int64_t left = std::bit_cast<int64_t>(__builtin_frame_address(0)) - stack.lowest;
  return left >= 0 && left <= stack.bytes ? left : INT64_MAX;
}

}  // namespace isobit::platform

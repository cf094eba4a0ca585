#include "base/threads.h"

#include "base/check.h"
#include "base/platform.h"

namespace isobit {

const std::shared_ptr<ThreadIdentity>& calling_thread() {
  struct Own {
    std::shared_ptr<ThreadIdentity> identity;
    ~Own() {
      if (identity != nullptr) identity->has_ended = true;
    }
  };
  static std::atomic<unsigned> count = 0;
  thread_local Own own;
  // One system thread may serve as several Python threads, one after another.
  if (own.identity == nullptr || own.identity->has_ended) {
    own.identity = std::make_shared<ThreadIdentity>();
    own.identity->bit = uint64_t{1} << count++ % 64;
  }
  return own.identity;
}

std::shared_ptr<void> thread_lifetime() {
  return {nullptr, [identity = calling_thread()](void* /*nothing*/) { identity->has_ended = true; }};
}

void require_stack(int64_t bytes) {
  const int64_t left = platform::stack_left();
  require<Error>(left >= bytes,
                 "this call needs {} KiB of stack, and its thread has {} KiB left; start the thread with 2 MiB, in "
                 "Python after threading.stack_size(2**21)",
                 bytes >> 10, left >> 10);
}

}  // namespace isobit

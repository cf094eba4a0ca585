// What both stand-ins share. Each FAULT_ makes a device that is wrong in one way.
#include "kernel_interface.h"

static MockThread mock_thread;

template <class To, class From>
static To mock_bits(From from) {
  static_assert(sizeof(To) == sizeof(From), "a bitcast keeps the size");
  return __builtin_bit_cast(To, from);
}

static unsigned mock_lane() { return mock_thread.index % mock_thread.warp_size; }

template <class T>
static T mock_read_lane(T own, unsigned lane) {
  unsigned long long word = 0;
  __builtin_memcpy(&word, &own, sizeof own);
#ifdef FAULT_narrow_shuffles
  lane = mock_lane() / 16 * 16 + lane % 16;
#endif
  __builtin_memcpy(&own, mock_thread.meet_warp(word) + lane % mock_thread.warp_size, sizeof own);
  return own;
}

static void mock_barrier() {
#ifdef FAULT_weak_barriers
  mock_thread.meet_warp(0);
#else
  mock_thread.meet_group();
#endif
}

struct MockFences {
  bool has_released;
  bool owes_acquire;
};
static MockFences mock_fences[1024];

static void mock_require_acquired() {
  if (mock_fences[mock_thread.index].owes_acquire) mock_thread.refuse("no fence acquires stores after a barrier");
}

static float mock_fma(float a, float b, float c) {
#ifdef FAULT_unfused_fma
  return a * b + c;
#else
  return __builtin_fmaf(a, b, c);
#endif
}

static float mock_sqrt(float x) {
#ifdef FAULT_rough_sqrt
  return x * (1 / __builtin_sqrtf(x));
#else
  return __builtin_sqrtf(x);
#endif
}

// Converts to whichever parameter it meets.
struct MockArgument {
  const void* place;
  template <class T>
  operator T() const {
    return *static_cast<const T*>(place);
  }
};

// Clang's built-ins for AMD GPUs, as far as isobit uses them.
#include "common.inc"

#define __builtin_amdgcn_workgroup_id_x() mock_thread.group
#define __builtin_amdgcn_workitem_id_x() mock_thread.index
#define __builtin_amdgcn_fence mock_fence
#define __builtin_amdgcn_s_barrier mock_fenced_barrier
#define __builtin_amdgcn_ds_bpermute(address, value) mock_read_lane<int>(value, (address) / 4)
#define __hip_atomic_fetch_add(place, value, order, scope) (*(place) += (value))
#define __builtin_fmaf mock_fma
#define __builtin_sqrtf mock_sqrt
#define asm(...)
#define amdgpu_flat_work_group_size(...) unused

// The barrier orders no memory by itself. Each thread needs a release before it and an acquire after it.
static void mock_fence(int order, const char* scope) {
  if (!__builtin_strcmp(scope, "wavefront") || !__builtin_strcmp(scope, "singlethread")) return;
  MockFences& own = mock_fences[mock_thread.index];
  if (order != __ATOMIC_RELEASE) own.owes_acquire = false;
  if (order != __ATOMIC_ACQUIRE) own.has_released = true;
}

static void mock_fenced_barrier() {
  mock_require_acquired();
  if (!mock_fences[mock_thread.index].has_released) mock_thread.refuse("no fence releases stores before a barrier");
  mock_fences[mock_thread.index] = {false, true};
  mock_barrier();
}

// They count the bits of a mask that are below the lane, in each half of a warp.
static unsigned mock_count_below(unsigned long long mask, unsigned base) {
  return base + __builtin_popcountll(mask & ((1ull << mock_lane()) - 1));
}
#define __builtin_amdgcn_mbcnt_lo(mask, base) mock_count_below(mask, base)
#define __builtin_amdgcn_mbcnt_hi(mask, base) mock_count_below((unsigned long long)(mask) << 32, base)

#ifdef HAS_MFMA
// The layouts are those that AMD's matrix instruction calculator gives, and the arithmetic is a chain of fma.
template <int side, class T, class Sums, class Row>
static Sums mock_mfma(T a, T b, Sums sums, Row row_of) {
  T as[64], bs[64];
  for (int turn = 0; turn < 2; ++turn) {
    unsigned long long word = 0;
    __builtin_memcpy(&word, turn == 0 ? &a : &b, sizeof(T));
    const unsigned long long* all = mock_thread.meet_warp(word);
    for (int lane = 0; lane < 64; ++lane) __builtin_memcpy((turn == 0 ? as : bs) + lane, all + lane, sizeof(T));
  }
  for (int r = 0; r < side * side / 64; ++r) {
    for (int step = 0; step < 64 / side; ++step) {
#ifdef FAULT_backward_mfma
      const int k = 64 / side - 1 - step;
#else
      const int k = step;
#endif
      const T x = as[side * k + row_of(mock_lane() / side, r)], y = bs[side * k + mock_lane() % side];
      sums[r] = sizeof(T) == 4 ? mock_fma(x, y, sums[r]) : __builtin_fma(x, y, sums[r]);
    }
  }
  return sums;
}
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) mock_mfma<16>(a, b, c, [](int g, int r) { return 4 * g + r; })
#define __builtin_amdgcn_mfma_f64_16x16x4f64(a, b, c, ...) mock_mfma<16>(a, b, c, [](int g, int r) { return g + 4 * r; })
#define __builtin_amdgcn_mfma_f32_32x32x2f32(a, b, c, ...) \
  mock_mfma<32>(a, b, c, [](int g, int r) { return 8 * (r / 4) + 4 * g + r % 4; })
#endif

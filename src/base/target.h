#pragma once

#include "base/integers.h"

namespace isobit {

/// The source language of a device's compiler, with the instructions it offers.
enum class Language : std::uint8_t { c, c_avx2, c_avx512, c_neon, cuda, cuda_sm80, cuda_sm90, hip, metal, opencl };

/// Data past this size is taken not to stay in a CPU's caches.
inline constexpr std::int64_t cache_bytes = 32 << 20;

/// What every GPU gives a group.
inline constexpr int plain_shared_bytes = 32 << 10;

/// What schedules and emitters know of a device.
struct Target {
  enum class Family : std::uint8_t { cpu, gpu };

  Family family = Family::cpu;
  Language language = Language::c;
  /// The width of a CPU's vector register, or of a GPU thread's widest access.
  int vector_bytes = 16;
  /// Threads that can exchange values with each other.
  int warp_size = 1;
  /// A power of two. A compiled kernel may allow fewer.
  int max_group_size = 1;
  /// Whether they do so in one instruction. Otherwise each exchange takes two barriers.
  bool has_shuffles = true;
  /// Groups start in the order of their numbers, so one may wait for an earlier one.
  bool can_look_back = false;
  /// The most groups that can run together and exchange values. A power of two.
  int max_cluster_size = 1;
  /// Whether it computes in float64. Every device can move the bits of one.
  bool has_float64 = true;
  /// A GPU runs each group on one of these.
  int multiprocessors = 1;
  /// A CPU runs each on one of these.
  int cores = 16;
  /// Whether it has ir::Opcode::copy_async, and whether it has `copy_box` with its mbarriers.
  bool has_async_copies = false;
  bool has_bulk_copies = false;
  /// See ir::Kernel::starts_early.
  bool can_start_early = false;
  /// Its matrix instructions, as an mma::Set. NVIDIA's come with `copy_async` and `load_matrices`.
  uint64_t instructions = 0;
  /// The most shared memory of a GPU's group. Past `plain_shared_bytes`, it must be dynamic; see ir::Memory.
  int shared_bytes = plain_shared_bytes;

  static constexpr Target cpu(Language language, int vector_bytes) {
    return {.family = Family::cpu, .language = language, .vector_bytes = vector_bytes};
  }
  static constexpr Target gpu(Language language, int multiprocessors, int max_group_size = 1024, int warp_size = 32) {
    return {.family = Family::gpu,
            .language = language,
            .warp_size = warp_size,
            .max_group_size = max_group_size,
            .has_shuffles = language != Language::opencl,
            .has_float64 = language != Language::metal,
            .multiprocessors = multiprocessors};
  }

  constexpr bool is_gpu() const { return family == Family::gpu; }
  /// How much work gives each multiprocessor about this much. It is a power of two, so that sizes share kernels.
  constexpr int64_t to_fill(int64_t each) const { return floor_pow2(each * multiprocessors); }
};

}  // namespace isobit

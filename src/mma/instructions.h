#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "mma/orders.h"

// The matrix instructions. With each, a team of threads computes C[m, n] += A[m, k] · B[k, n]. A new one needs a row
// here, a spelling in its dialect and a Target that lists it. The IR, the builders and the self-test follow the row.
namespace isobit::mma {

/// A place in A, B or C, or a step from one place to another.
struct Index {
  int m = 0;
  int n = 0;
  int k = 0;

  auto operator<=>(const Index&) const = default;
};
constexpr Index m(int step) { return {.m = step}; }
constexpr Index n(int step) { return {.n = step}; }
constexpr Index k(int step) { return {.k = step}; }

/// Which elements of a matrix each thread holds. Each bit of a thread's number and of a register's number has a step,
/// and an element lies at the sum of the steps whose bits are set.
struct Fragment {
  static constexpr int most_bits = 7;

  std::array<Index, most_bits> threads{};
  std::array<Index, most_bits> registers{};
  /// The matrix is in a Panel instead, and a thread's one register says where that starts.
  bool is_shared = false;

  int register_count() const { return 1 << (most_bits - std::ranges::count(registers, Index{})); }
  Index at(int thread, int number) const {
    Index sum;
    for (int bit = 0; bit < 2 * most_bits; ++bit) {
      const Index step = bit < most_bits ? threads[bit] : registers[bit - most_bits];
      if (((thread | number << most_bits) >> bit & 1) != 0) sum = {sum.m + step.m, sum.n + step.n, sum.k + step.k};
    }
    return sum;
  }
};

/// How an instruction finds 16-bit operands in shared memory. A panel has 64 lines of 128 bytes, and starts at a
/// multiple of 1,024 bytes. The pieces of each line are swizzled, so that eight lines can be read at once.
struct Panel {
  static constexpr int side = 64;
  /// The elements in 16 bytes, which stay together.
  static constexpr int piece = 8;

  /// Where an element lies, given as numbers or as values. `i` is its m or n, and may go on into the next panels. The
  /// lines run along k, or across it.
  static auto place(auto i, auto k, bool is_across) {
    const auto within = [](auto line, auto along) { return line * side + (along ^ ((line & 7) * piece)); };
    return is_across ? (i & -side) * side + within(k, i & (side - 1)) : within(i, k);
  }
};

struct Instruction {
  /// The dialects spell it under this name.
  std::string_view name;
  /// What `isobit devices` calls the hardware.
  std::string_view unit;
  /// With none, each accumulator is a chain of `fma` in ascending k.
  const Order* order = nullptr;
  /// The dtype of A and B. C has the one that this is computed in.
  DType dtype;
  Index shape;
  /// If it has narrower forms, n may be any multiple of this. They use the first registers of C.
  int least_n = shape.n;
  int threads;
  Fragment a;
  Fragment b;
  Fragment c;

  /// One that reads shared memory runs in the background, and must be waited for.
  bool is_async() const { return a.is_shared || b.is_shared; }
  /// Two 16-bit operands share each register, the earlier in its low half.
  bool is_packed(const Fragment& of) const { return is_half(dtype) && !of.is_shared; }
  /// How many operands of the IR's op stand for A or B, and their dtype.
  int operand_count(const Fragment& of) const { return of.register_count() / (is_packed(of) ? 2 : 1); }
  DType operand_dtype(const Fragment& of) const { return of.is_shared ? int32 : is_packed(of) ? uint32 : dtype; }
  /// The n of the form that gives each thread this many accumulators.
  int n_with(int accumulators) const { return accumulators * threads / shape.m; }
  /// Defines what it does to one accumulator, from a row of A and a column of B.
  double multiply_add(const double* row, const double* column, double sum) const {
    for (int i = 0; i < shape.k; i += order != nullptr ? order->products : 1) {
      sum = order != nullptr   ? order->step(row + i, column + i, dtype, sum)
            : dtype == float64 ? std::fma(row[i], column[i], sum)
                               : std::fmaf(row[i], column[i], sum);
    }
    return sum;
  }
};

// clang-format off
inline constexpr Fragment wgmma_registers{.threads = {k(2), k(4), m(1), m(2), m(4), m(16), m(32)},
                                          .registers = {k(1), m(8), k(8)}};

constexpr Instruction wgmma(std::string_view name, DType dtype, Fragment a = {.is_shared = true}) {
  return {.name = name, .unit = "tensor cores", .order = &hopper, .dtype = dtype,
          .shape = {.m = 64, .n = 256, .k = 16}, .least_n = 8, .threads = 128,
          .a = a,
          .b = {.is_shared = true},
          .c = {.threads = {n(2), n(4), m(1), m(2), m(4), m(16), m(32)},
                .registers = {n(1), m(8), n(8), n(16), n(32), n(64), n(128)}}};
}

/// NVIDIA's `mma.sync`. It is spelled alike on every card, but adds in that card's order.
constexpr Instruction mma_sync(std::string_view name, const Order& order, DType dtype) {
  return {.name = name, .unit = "tensor cores", .order = &order, .dtype = dtype,
          .shape = {.m = 16, .n = 8, .k = 16}, .threads = 32,
          .a = {.threads = {k(2), k(4), m(1), m(2), m(4)}, .registers = {k(1), m(8), k(8)}},
          .b = {.threads = {k(2), k(4), n(1), n(2), n(4)}, .registers = {k(1), k(8)}},
          .c = {.threads = {n(2), n(4), m(1), m(2), m(4)}, .registers = {n(1), m(8)}}};
}

/// Where several fit, the first is used.
inline constexpr auto instructions = std::to_array<Instruction>({
  wgmma("wgmma.f16", float16),
  wgmma("wgmma.bf16", bfloat16),
  wgmma("wgmma.registers.f16", float16, wgmma_registers),
  wgmma("wgmma.registers.bf16", bfloat16, wgmma_registers),
  mma_sync("mma.hopper.f16", hopper, float16),
  mma_sync("mma.hopper.bf16", hopper, bfloat16),
  mma_sync("mma.ampere.f16", ampere, float16),
  mma_sync("mma.ampere.bf16", ampere, bfloat16),
  {.name = "mma.f64.16x8x8", .unit = "float64 tensor cores", .dtype = float64,
   .shape = {.m = 16, .n = 8, .k = 8}, .threads = 32,
   .a = {.threads = {k(1), k(2), m(1), m(2), m(4)}, .registers = {m(8), k(4)}},
   .b = {.threads = {k(1), k(2), n(1), n(2), n(4)}, .registers = {k(4)}},
   .c = {.threads = {n(2), n(4), m(1), m(2), m(4)}, .registers = {n(1), m(8)}}},
  {.name = "mma.f64.8x8x4", .unit = "float64 tensor cores", .dtype = float64,
   .shape = {.m = 8, .n = 8, .k = 4}, .threads = 32,
   .a = {.threads = {k(1), k(2), m(1), m(2), m(4)}},
   .b = {.threads = {k(1), k(2), n(1), n(2), n(4)}},
   .c = {.threads = {n(2), n(4), m(1), m(2), m(4)}, .registers = {n(1)}}},
  {.name = "mfma.f32.32x32x2", .unit = "matrix instructions", .dtype = float32,
   .shape = {.m = 32, .n = 32, .k = 2}, .threads = 64,
   .a = {.threads = {m(1), m(2), m(4), m(8), m(16), k(1)}},
   .b = {.threads = {n(1), n(2), n(4), n(8), n(16), k(1)}},
   .c = {.threads = {n(1), n(2), n(4), n(8), n(16), m(4)}, .registers = {m(1), m(2), m(8), m(16)}}},
  {.name = "mfma.f32.16x16x4", .unit = "matrix instructions", .dtype = float32,
   .shape = {.m = 16, .n = 16, .k = 4}, .threads = 64,
   .a = {.threads = {m(1), m(2), m(4), m(8), k(1), k(2)}},
   .b = {.threads = {n(1), n(2), n(4), n(8), k(1), k(2)}},
   .c = {.threads = {n(1), n(2), n(4), n(8), m(4), m(8)}, .registers = {m(1), m(2)}}},
  {.name = "mfma.f64.16x16x4", .unit = "matrix instructions", .dtype = float64,
   .shape = {.m = 16, .n = 16, .k = 4}, .threads = 64,
   .a = {.threads = {m(1), m(2), m(4), m(8), k(1), k(2)}},
   .b = {.threads = {n(1), n(2), n(4), n(8), k(1), k(2)}},
   .c = {.threads = {n(1), n(2), n(4), n(8), m(1), m(2)}, .registers = {m(4), m(8)}}},
});
// clang-format on

/// Some rows of the table, with a bit for each.
using Set = uint64_t;

/// The rows whose names start this way.
constexpr Set named(std::string_view prefix) {
  Set set = 0;
  for (int row = 0; row < length(instructions); ++row) set |= Set{instructions[row].name.starts_with(prefix)} << row;
  return set;
}

/// Where a kernel has the left operand of a product. The right one is in shared memory.
enum class Left : std::uint8_t { shared, registers };

/// Those of a set that multiply operands of `dtype` in an order.
inline std::vector<const Instruction*> matching(Set set, const Order* order, DType dtype, Left left = Left::shared) {
  std::vector<const Instruction*> found;
  for (int row = 0; row < length(instructions); ++row) {
    const Instruction& each = instructions[row];
    const bool suits = each.a.is_shared == (each.is_async() && left == Left::shared);
    if ((set >> row & 1) != 0 && each.order == order && each.dtype == dtype && suits) found.push_back(&each);
  }
  return found;
}

}  // namespace isobit::mma

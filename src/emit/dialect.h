#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "base/target.h"

namespace isobit::emit {

/// How a dialect writes one instruction on one type.
struct Spelling {
  /// The op and its type, as in "fma.f32x8"; a conversion also names its source, as in "convert.f16.f32".
  /// A bare "exchange" serves each type that has no row of its own.
  std::string_view signature;
  /// A statement that assigns {0} from the operands {1}, {2} and so on. A matrix instruction's signature is its name,
  /// and Emitter::spell_mma lists its parts.
  std::string_view statement;
};

/// A C-family language, as data for the one emitter.
struct Dialect {
  /// Defines i8 to u64, f32, f64, bool and the four float bitcasts.
  std::string_view prelude;
  /// Opens the kernel, from {name}, {group_size}, {resident}, {cluster} and {parameters}.
  std::string_view entry;
  /// Gives the {cluster} of a kernel that has clusters. It takes their size.
  std::string_view cluster{};
  /// What the kernel takes before its buffers and arguments.
  std::string_view first_parameters{};
  std::string_view buffer_parameter;
  /// Empty if the arguments are among the first parameters.
  std::string_view argument_parameter{};
  /// Gives the value of an argument. It takes the number of that argument.
  std::string_view argument = "a{}";
  std::string_view parameter_separator = ", ";
  /// What declares shared memory.
  std::string_view shared{};
  /// What declares `dynamic_memory`, the bytes of the dynamic memories, unless the entry does.
  std::string_view dynamic_memory{};
  /// The qualifiers of pointers.
  std::string_view to_global{};
  std::string_view to_shared{};
  std::string_view to_local{};
  std::string_view group_id;
  std::string_view thread_id;
  std::string_view barrier{};
  /// Marks a condition as rarely true.
  std::string_view rarely = "__builtin_expect({}, 0)";
  /// The widest type of GCC's vector extensions. With 0, the prelude defines u32x2, u32x4 and their make_ functions.
  int register_bytes = 0;
  /// Whether lanes are `.x` to `.w`, and not subscripts.
  bool names_lanes = false;
  /// The first table that has a signature decides.
  std::array<std::span<const Spelling>, 3> spellings{};

  bool has_vectors() const { return register_bytes > 0; }
  /// The statement for a signature, or an empty string.
  std::string_view spelling(std::string_view signature) const {
    for (const std::span<const Spelling> table : spellings) {
      const auto row = std::ranges::find(table, signature, &Spelling::signature);
      if (row != table.end()) return row->statement;
    }
    return {};
  }
};

extern const Dialect plain_c, avx2_c, avx512_c, neon_c, cuda, cuda_sm80, cuda_sm90, hip, metal, opencl;

inline const Dialect& dialect_of(Language language) {
  // In the order of the enum.
  constexpr std::array all{&plain_c, &avx2_c, &avx512_c, &neon_c, &cuda, &cuda_sm80, &cuda_sm90, &hip, &metal, &opencl};
  return *all.at(static_cast<int>(language));
}

}  // namespace isobit::emit

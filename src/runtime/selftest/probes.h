#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/target.h"
#include "ir/ir.h"

// The kernels of the self-test. Each probe is a primitive of the IR, on operands that show how devices get it wrong.
namespace isobit::runtime {

/// The results that each probe gives.
inline constexpr int probe_items = 1024;
inline constexpr uint64_t probe_word = 8;

struct Probes {
  /// It takes the two buffers below, then a zeroed mailbox with a word for each group if it has one.
  ir::Kernel kernel;
  int64_t groups;
  std::vector<uint64_t> operands{};
  std::vector<uint64_t> arguments{probe_word};

  struct Row {
    std::string name;
    DType dtype;
    /// A device that flushes subnormals gives zeros or subnormals here, and is right everywhere else.
    bool needs_subnormals;
  };
  /// The rows of the second buffer. After them come `probe_word` rows of scratch memory.
  std::vector<Row> results{};
  /// The probes can be built again for smaller groups, down to this size.
  int least_group_size = 2;
};

/// What every device must get right.
Probes basic_probes(const Target& target);

/// Something that makes a device faster, and that it can do without. No bit of a result depends on it.
struct Feature {
  std::string_view name;
  std::function<bool(const Target&)> is_in;
  std::function<void(Target&)> turn_off;
  std::function<Probes(const Target&)> probes;
  /// The matrix instruction that it is, if it is one.
  std::string_view instruction{};
};

/// Each matrix instruction is a feature of its own, under the name of its unit.
std::span<const Feature> features();

}  // namespace isobit::runtime

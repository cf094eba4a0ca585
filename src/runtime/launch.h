#pragma once

// Work for a device, written down before any of it is compiled or allocated. See executor.h for what runs it.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/immovable.h"
#include "base/target.h"
#include "ir/builder.h"
#include "layout/view.h"

namespace isobit::runtime {

/// An array as a plan sees it. A plan knows each buffer by a number, which is its slot.
struct Tensor {
  int slot = -1;
  DType dtype = bool_;
  /// Its offset counts from the start of the buffer.
  layout::View view{};

  bool exists() const { return slot >= 0; }
  int64_t size() const { return view.size(); }
  /// The same elements as unsigned integers, so that one kernel can move every dtype of that size.
  Tensor as_bits() const { return {slot, bits_dtype(dtype), view}; }
};

struct BufferUse {
  int slot;
  /// The dtype of the kernel's memory.
  DType dtype;
  bool writes;
  /// About how many bytes the launch touches, for a profile.
  int64_t bytes;
};

/// An argument that each replay makes anew, from one of its numbers; see Scalar::varying.
struct VaryingArgument {
  int argument;
  int number;
  DType dtype;
};

/// One launch of a kernel. Whoever makes it keeps what `pass` and `use` return under a name, and gives that to the
/// code that builds the kernel. So the two cannot disagree on the order.
struct Launch {
  /// Two launches on a device have equal keys only if `build` gives the same kernel.
  std::string key{};
  std::function<ir::Kernel(const Launch&)> build{};
  int64_t groups = 0;
  int group_size = 1;
  /// Roughly, in instructions. The CPU interprets a kernel that has little to do.
  double work = 0;
  SmallVector<BufferUse> buffers{};
  SmallVector<uint64_t, 24> arguments{};
  std::vector<VaryingArgument> varying{};
  /// What `explain` shows. The last two are for a fused kernel.
  std::string_view strategy{};
  int lanes = 0;
  DType index_dtype = int64;

  ir::Argument pass(uint64_t bits) {
    arguments.push_back(bits);
    return {length(arguments) - 1};
  }
  ir::ArgumentList pass_each(const auto& numbers) {
    arguments.insert(arguments.end(), numbers.begin(), numbers.end());
    return {length(arguments) - length(numbers), length(numbers)};
  }
  /// Returns the number of the kernel's memory for that buffer.
  int use(int slot, DType dtype, bool writes, int64_t elements) {
    buffers.push_back({slot, dtype == bool_ ? uint8 : part_dtype(dtype), writes, elements * itemsize(dtype)});
    return length(buffers) - 1;
  }
  /// A kernel that has this launch's buffers and arguments, and no code yet.
  ir::Kernel empty_kernel(std::string name) const {
    ir::Kernel kernel{std::move(name), group_size, length(arguments)};
    for (const BufferUse& buffer : buffers) kernel.memories.push_back({ir::Memory::Space::global, buffer.dtype});
    return kernel;
  }
};

/// Launches that run one after another. The first slots are for the caller's buffers, and the rest are temporaries.
struct Plan {
  Target target;
  int given_slots = 0;
  std::vector<Launch> launches{};
  /// The size of each temporary, in bytes.
  SmallVector<int64_t> temporaries{};
  /// The first so many are in use. The others are left from a Scope.
  int in_use = 0;

  Tensor temporary(const Shape& shape, DType dtype) {
    if (in_use == length(temporaries)) temporaries.push_back(0);
    temporaries[in_use] = std::max(temporaries[in_use], layout::element_count(shape) * itemsize(dtype));
    return {given_slots + in_use++, dtype, layout::View::row_major(shape)};
  }

  /// The temporaries that are made while it lives serve only the launches of that time, and later ones take their
  /// memory. So a plan of many steps needs no more than its largest step.
  class Scope : Immovable {
   public:
    explicit Scope(Plan& plan) : plan_(plan), in_use_(plan.in_use) {}
    ~Scope() { plan_.in_use = in_use_; }

   private:
    Plan& plan_;
    int in_use_;
  };
};

/// Makes a plan for any target. It has no effects, so `explain` can ask for devices that this machine lacks.
using Planner = std::function<std::shared_ptr<const Plan>(const Target&)>;

/// A Planner that calls `add_launches` with an empty plan.
auto planner(int given_slots, auto add_launches) {
  return [given_slots, add = std::move(add_launches)](const Target& target) {
    auto plan = std::make_shared<Plan>(Plan{target, given_slots});
    add(*plan);
    return plan;
  };
}

}  // namespace isobit::runtime

#pragma once

// Kernels that are written directly, such as the passes of a sort. Each is a struct with a `build(KernelBuilder&)`. Its
// fields are its parameters and the names of its arguments, and they are its key.

#include <algorithm>
#include <functional>
#include <typeinfo>

#include "block/fields.h"
#include "block/loops.h"
#include "graph/op.h"

namespace isobit::ops {

using graph::Tensors;
using ir::Argument;
using ir::Value;
using runtime::Plan;
using runtime::Tensor;

/// An IR builder with what a kernel needs to serve both CPUs and GPUs.
class KernelBuilder : public ir::Builder {
 public:
  KernelBuilder(ir::Kernel kernel, Target of_target) : Builder(std::move(kernel)), target(of_target) {}

  const Target target;

  bool is_gpu() const { return target.is_gpu(); }
  int threads() const { return kernel().group_size; }
  Value thread() { return thread_id(int32); }
  Value group() { return group_id(int64); }
  Value integer(int64_t number, DType dtype = int64) { return constant({dtype}, number); }
  /// Declares memory that belongs to the group, which on a GPU is shared memory.
  int scratch(DType dtype, int size) {
    return declare({is_gpu() ? ir::Memory::Space::shared : ir::Memory::Space::local, dtype, size});
  }

  /// Visits this thread's share of `count` items, in a launch of `groups_for` groups.
  void for_each_item(Value count, int cpu_chunk, const std::function<void(Value)>& visit);
  /// Visits 0, 1, ... below `count`, each in one thread of the group.
  void share_out(int count, const std::function<void(Value)>& visit);

  struct Sums {
    Value before;
    Value total;
  };
  /// Adds up an integer from each thread of a GPU's group. All the threads meet at a barrier in it.
  Sums sum_over_threads(Value own) const;
};

inline int usual_threads(const Target& target) { return std::min(target.max_group_size, 256); }

inline int64_t groups_for(int64_t items, int cpu_chunk, const Target& target) {
  return ceil_div(items, target.is_gpu() ? usual_threads(target) : cpu_chunk);
}

/// The narrowest dtype that kernels count up to `size` in.
constexpr DType counting_dtype(int64_t size) { return size < int64_t{1} << 31 ? int32 : int64; }

/// Makes one launch of such a kernel.
class LaunchBuilder : public runtime::Launch {
 public:
  /// `name` is a literal. The kernel spends a few dozen instructions on each of `elements`.
  LaunchBuilder(Plan& plan, std::string_view name, int64_t group_count, int64_t elements)
      : Launch{.groups = group_count,
               .group_size = usual_threads(plan.target),
               .work = 32 * static_cast<double>(elements),
               .strategy = name},
        most_touched(elements),
        plan_(plan) {}

  /// A profile counts at most this many elements of each buffer.
  int64_t most_touched;

  /// These give the number of the kernel's memory, or -1 for a tensor that does not exist.
  int read(const Tensor& x) { return x.exists() ? use(x.slot, x.dtype, false, std::min(x.size(), most_touched)) : -1; }
  int write(const Tensor& x) { return x.exists() ? use(x.slot, x.dtype, true, std::min(x.size(), most_touched)) : -1; }

  template <class Kernel>
  void finish(const Kernel& kernel) {
    append_key(key, &typeid(Kernel), group_size, kernel);
    for (const runtime::BufferUse& buffer : buffers) append_key(key, buffer.dtype);
    build = [kernel, target = plan_.target](const Launch& launch) {
      KernelBuilder builder(launch.empty_kernel(std::string(launch.strategy)), target);
      kernel.build(builder);
      return builder.finish();
    };
    plan_.launches.push_back(std::move(static_cast<Launch&>(*this)));
  }

 private:
  Plan& plan_;
};

}  // namespace isobit::ops

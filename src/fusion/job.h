#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/key.h"
#include "base/target.h"
#include "block/loops.h"

// Kernels that are no fusion of terms, such as the passes of a sort.
namespace isobit::fusion {

using ir::Value;

/// A kernel that is being built. It declares its buffers and its words in the order that a launch passes them.
class JobBody {
 public:
  JobBody(const char* name, const Target& of_target);

  const Target target;
  ir::Builder builder;

  bool is_gpu() const { return target.family == Target::Family::gpu; }
  int threads() const { return builder.kernel().group_size; }
  Value thread() { return builder.thread_id(int32); }
  Value group() { return builder.group_id(int64); }
  Value constant(int64_t number, DType dtype = int64) { return builder.constant({dtype}, number); }

  int buffer(DType dtype);
  /// Memory of the group's own.
  int scratch(DType dtype, int size);
  Value word() { return builder.argument(builder.kernel().argument_count, int64); }

  /// Visits this thread's share of `count` items, in a launch of `groups_for` groups.
  void for_each_item(Value count, int cpu_chunk, const std::function<void(Value)>& visit);
  /// Visits 0, 1, ... below `count`, each in one thread of the group.
  void share_out(int count, const std::function<void(Value)>& visit);
  /// The first position in [first, last) where `holds` does not, given that it holds before and nowhere after.
  Value partition_point(Value first, Value last, const std::function<Value(Value)>& holds);

  struct Sums {
    Value before;
    Value total;
  };
  /// Adds up an integer from each thread of a GPU's group, which meets at a barrier.
  Sums sum_over_threads(Value own) const;
};

struct Job {
  std::string key;
  std::function<ir::Kernel()> build;
  int64_t groups;
  std::vector<uint64_t> words;
  /// Roughly, in instructions.
  double work;
  /// It touches no more elements of any buffer. With 0, the data decides.
  int64_t most_touched;
};

int job_threads(const Target& target);
int64_t groups_for(int64_t items, int cpu_chunk, const Target& target);

struct JobSize {
  int64_t groups;
  /// Each takes a few dozen instructions.
  int64_t elements;
  std::vector<int64_t> words;
};

/// The kernel's code may depend on the target and on `options` alone, which must have no padding.
template <class... Options>
Job make_job(const char* name, const Target& target, const JobSize& size, void (*build)(JobBody&, Options...),
             std::type_identity_t<Options>... options) {
  static_assert((std::has_unique_object_representations_v<Options> && ...));
  constexpr double instructions = 32;
  Job job{name,
          [=] {
            JobBody body(name, target);
            build(body, options...);
            return body.builder.finish();
          },
          size.groups,
          {size.words.begin(), size.words.end()},
          instructions * static_cast<double>(size.elements),
          size.elements};
  append_bytes(job.key, job_threads(target), build, options...);
  return job;
}

/// The narrowest dtype that kernels count up to `size` in.
constexpr DType counting_dtype(int64_t size) { return size < int64_t{1} << 31 ? int32 : int64; }

}  // namespace isobit::fusion

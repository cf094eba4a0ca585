#include "lang/lower/narration.h"

#include "block/group.h"
#include "block/loops.h"
#include "math/number.h"

namespace isobit::lang {

using ir::Value;

void share_out_narration(Dispatch& dispatch, int64_t iterations, const Target& target) {
  const int64_t most_groups = dispatch.variant.role.is_serial ? 1 : target.is_gpu() ? 8192 : 64;
  dispatch.chunk = ceil_div(iterations, most_groups);
  dispatch.groups = ceil_div(iterations, dispatch.chunk);
}

void for_each_narrated(Frame& frame, Arrays& arrays, const std::function<void(const std::vector<Value>&)>& iterate) {
  ir::Builder& builder = frame.builder;
  const DType dtype = arrays.scalar_dtype();
  const Value chunk = frame.argument({ArgumentKind::chunk}, dtype);
  const Value first = builder.group_id(dtype) * chunk;
  std::vector<Value> counts(frame.program[frame.phase.first].operands.size());
  Value all = first.like(1);
  for (int axis = 0; axis < length(counts); ++axis) {
    counts[axis] = frame.argument({ArgumentKind::count, 0, axis}, dtype);
    all = all * counts[axis];
  }
  const Value end = min(first + chunk, all);
  const ir::Variable number(first);
  builder.while_loop([&] { return block::both(number.get() < end, arrays.is_healthy()); },
                     [&] {
                       arrays.set_iteration(number.get());
                       iterate(block::unravel({}, number.get(), counts));
                       number.set(number.get() + 1);
                     });
}

void transcribe(Frame& frame, Id id, Value is_healthy) {
  ir::Builder& builder = frame.builder;
  std::vector<Value> words{builder.constant({uint64}, id)};
  for (const Id operand : frame.program[id].operands) {
    for (const Value part : fields_of(math::cast(frame.get(operand), frame.program[operand].dtype)))
      words.push_back(math::cast(part.dtype() == bool_ ? part : bits(part), uint64));
  }
  const auto write = [&] {
    const Value group = builder.group_id(int64);
    const int stretches = frame.memory(BufferKind::stretches, 0, int64, false);
    const ir::Address used{frame.memory(BufferKind::lengths, 0, int64, true), group};
    const Value before = builder.load(used);
    builder.store(used, before + length(words));
    const Value start = builder.load({stretches, group}) + before;
    builder.if_then(start + length(words) <= builder.load({stretches, group + 1}), [&] {
      const int transcript = frame.memory(BufferKind::transcript, 0, uint64, true);
      for (int word = 0; word < length(words); ++word) builder.store({transcript, start + word}, words[word]);
    });
  };
  const Value writes = block::both(is_healthy, frame.variant.group_size > 1 ? builder.thread_id(int32) == 0 : Value());
  writes.exists() ? builder.if_then(writes, write) : write();
}

}  // namespace isobit::lang

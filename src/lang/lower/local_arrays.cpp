#include "lang/lower/local_arrays.h"

#include "math/number.h"

namespace isobit::lang {

ir::Address LocalArrays::address_of(const Statement& access) {
  constexpr int64_t most_on_stack = 4096;
  ir::Builder& builder = frame_.builder;
  const ArrayInfo& info = frame_.program.arrays[access.slot];
  const int64_t count = layout::element_count(info.shape);
  if (!memories_.contains(access.slot)) {
    memories_[access.slot] =
        builder.declare({.space = ir::Memory::Space::local,
                         .dtype = part_dtype(block::stored_dtype(info.dtype)),
                         .size = static_cast<int>(count) * lanes_ * (is_complex(info.dtype) ? 2 : 1),
                         .is_dynamic = !frame_.is_gpu() && count * lanes_ * itemsize(info.dtype) > most_on_stack});
  }
  ir::Value element = builder.constant({int32}, 0);
  for (int axis = 0; axis < info.rank; ++axis)
    element = element * info.shape[axis] + frame_.get(access.operands[1 + axis], int32);
  // A lane that is off, or whose check has failed, may have any index.
  const ir::Value first = bitcast(min(bits(element), count - 1), int32) * lanes_;
  return {memories_[access.slot], first.lanes() > 1 ? first + builder.lane_numbers({int32, lanes_}) : first};
}

void LocalArrays::access(Id id, ir::Value mask) {
  const Statement& statement = frame_.program[id];
  const DType dtype = frame_.program.arrays[statement.slot].dtype;
  const ir::Address address = address_of(statement);
  const auto old = [&] { return load_number(frame_.builder, address, dtype, lanes_); };
  if (statement.kind == Kind::load_local) return frame_.set(id, math::cast(old(), frame_.held_dtype(id)));
  const Number fresh = splat(math::cast(frame_.get(statement.operands.back()), dtype), lanes_);
  store_number(frame_.builder, address, mask.exists() ? choose(mask, fresh, old()) : fresh);
}

}  // namespace isobit::lang

#include "lang/lower/log_writer.h"

#include "block/group.h"
#include "block/loops.h"
#include "math/number.h"

namespace isobit::lang {

using block::both;
using ir::Value;

namespace {

/// With an odd distance between them, the threads' entries start in different banks.
int staging_pitch(int each) { return each | 1; }

}  // namespace

int staged_bytes(const LogForm& form, DType dtype) {
  return (form.keys_from < 0 ? staging_pitch(form.staged) * itemsize(form.key_dtype) : 0) +
         staging_pitch(form.staged * form.width) * itemsize(dtype);
}

LogWriter::LogWriter(Frame& frame, int array)
    : frame_(frame), array_(array), form_(frame.variant.logs[array]), dtype_(frame.program.arrays[array].dtype) {
  if (form_.staged == 0) return;
  const auto staging = [&](DType dtype, int each) {
    return block::Scratch(fields_of(filled(frame.builder, dtype, 1)), frame.variant.group_size * staging_pitch(each),
                          ir::Memory::Space::shared);
  };
  if (form_.keys_from < 0) staged_keys_.emplace(staging(form_.key_dtype, form_.staged));
  staged_values_.emplace(staging(dtype_, form_.staged * form_.width));
}

void LogWriter::begin(Value iteration, Value exist) {
  ir::Builder& builder = frame_.builder;
  iteration_ = iteration;
  exist_ = exist;
  used_.emplace(builder.constant({form_.staged > 0 ? int32 : int64, form_.is_counted ? iteration.lanes() : 1}, 0));
  if (frame_.variant.role.pass == Role::Pass::count || form_.staged > 0) return;
  start_ = form_.is_counted
               ? builder.load({frame_.memory(BufferKind::cursors, array_, int64, false), iteration, {}, exist},
                              iteration.lanes())
               : convert(iteration, int64) * frame_.argument({ArgumentKind::entries, array_}, int64);
}

void LogWriter::skip(Value on) {
  const Value used = used_->get();
  // One thread stores a program's numbers, but all keep its count.
  const bool is_program = frame_.program[frame_.phase.first].slot > 0;
  used_->set(form_.is_counted && on.exists() && !is_program ? select(on, used + 1, used) : used + 1);
}

void LogWriter::append(Value position, const Number& value, Value on) {
  ir::Builder& builder = frame_.builder;
  const int lanes = iteration_.lanes();
  const Value used = used_->get();
  const auto [entry, column] = block::divide(used, form_.width);
  const Value key = splat(block::divide(convert(position, form_.key_dtype), form_.width).first, lanes);
  const Number held = splat(math::cast(value, dtype_), lanes);
  const Value begins_row = form_.width > 1 ? column == 0 : Value();
  skip(on);
  if (form_.staged > 0) {
    const Value thread = builder.thread_id(int32);
    if (staged_keys_) staged_keys_->store(thread * staging_pitch(form_.staged) + entry, {key}, both(on, begins_row));
    return staged_values_->store(thread * staging_pitch(form_.staged * form_.width) + used, fields_of(held), on);
  }
  const Value at = start_ + entry;
  if (form_.is_counted) on = both(on, at < frame_.argument({ArgumentKind::capacity, array_}, int64));
  const auto each_lane = [&](Value guard) { return guard.exists() ? splat(guard, lanes) : guard; };
  if (form_.keys_from < 0) {
    const int keys = frame_.memory(BufferKind::positions, array_, form_.key_dtype, true);
    builder.store({keys, at, {}, each_lane(both(on, begins_row))}, key);
  }
  const int values = frame_.memory(BufferKind::values, array_, dtype_, true);
  store_number(builder, {values, start_ * form_.width + used, {}, each_lane(on)}, held);
}

void LogWriter::put(Value place, Value positions, const Number& values, Value on, Value guard) {
  ir::Builder& builder = frame_.builder;
  const auto argument = [&](ArgumentKind kind, int axis = 0) {
    return frame_.argument({kind, array_, axis}, form_.key_dtype);
  };
  const int shift = floor_log2(form_.width);
  Value keys = (convert(positions, form_.key_dtype) - argument(ArgumentKind::offset)) >> shift;
  if (on.exists()) {
    Value size = argument(ArgumentKind::size);
    for (int axis = 1; axis < frame_.program.arrays[array_].rank; ++axis)
      size = size * argument(ArgumentKind::size, axis);
    keys = select(on, keys, size >> shift);
  }
  const Value at = (start_ << shift) + used_->get() + convert(place, int64);
  if (form_.is_counted) guard = both(guard, (at >> shift) < frame_.argument({ArgumentKind::capacity, array_}, int64));
  const Value begins_row = shift > 0 ? (place & (form_.width - 1)) == 0 : Value();
  builder.store(
      {frame_.memory(BufferKind::positions, array_, form_.key_dtype, true), at >> shift, {}, both(guard, begins_row)},
      shift > 0 ? keys : splat(keys, values.real.lanes()));
  const ir::Hints hints{.aligned = frame_.is_gpu() && values.real.lanes() > 1};
  store_number(builder, {frame_.memory(BufferKind::values, array_, dtype_, true), at, {}, guard, hints},
               math::cast(values, dtype_));
}

void LogWriter::end(Value stores) {
  if (frame_.variant.role.pass == Role::Pass::count) {
    if (!form_.is_counted) return;
    const int counts = frame_.memory(BufferKind::cursors, array_, int64, true);
    frame_.builder.store({counts, iteration_, {}, both(exist_, stores)},
                         block::divide(used_->get(), form_.width).first);
  } else if (form_.staged > 0) {
    frame_.builder.barrier();
    if (staged_keys_) unstage(*staged_keys_, BufferKind::positions, form_.key_dtype, form_.staged);
    unstage(*staged_values_, BufferKind::values, dtype_, form_.staged * form_.width);
  }
}

void LogWriter::unstage(const block::Scratch& staging, BufferKind kind, DType dtype, int each) {
  ir::Builder& builder = frame_.builder;
  const int threads = frame_.variant.group_size;
  const Value first = builder.group_id(int64) * (threads * each);
  const Value all = frame_.argument({ArgumentKind::capacity, array_}, int64) * (each / form_.staged);
  const int memory = frame_.memory(kind, array_, dtype, true);
  builder.for_range(builder.thread_id(int32), convert(min(all - first, threads * each), int32), threads, [&](Value at) {
    const Value from = at + block::divide(at, each).first * (staging_pitch(each) - each);
    store_number(builder, {memory, first + convert(at, int64)}, number_of(staging.load(from, 1)));
  });
}

}  // namespace isobit::lang

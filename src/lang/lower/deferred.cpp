#include "lang/lower/deferred.h"

#include <array>

#include "block/loops.h"
#include "math/number.h"

namespace isobit::lang {

using ir::Value;

DeferredChanges::DeferredChanges(Frame& frame, int array)
    : frame_(frame),
      array_(array),
      form_(frame.variant.logs[array]),
      dtype_(frame.program.arrays[array].dtype),
      lanes_(frame.variant.lanes),
      positions_({frame.builder.constant({frame.variant.index_dtype}, 0)}, form_.staged * lanes_),
      values_(fields_of(filled(frame.builder, dtype_, 1)), form_.staged * form_.width * lanes_) {}

void DeferredChanges::begin() { used_.emplace(frame_.builder.constant({int64}, 0)); }

void DeferredChanges::append(Id change, Value position, const Number& value, Value on) {
  const Value used = used_->get();
  const auto [entry, column] = block::divide(used, form_.width);
  op_ = frame_.program[change].op;
  position = splat(position, lanes_);
  if (form_.is_counted && on.exists()) position = select(on, position, -1);
  positions_.store(entry * lanes_, {position}, column == 0);
  values_.store(used * lanes_, fields_of(splat(math::cast(value, dtype_), lanes_)));
  used_->set(used + 1);
}

void DeferredChanges::apply(Value count) const {
  constexpr int most_unrolled = 48;
  ir::Builder& builder = frame_.builder;
  const Value entries = block::divide(used_->get(), form_.width).first;
  builder.for_range(0, count, 1, [&](Value lane) {
    const auto take = [&](Value entry) {
      const Value position = convert(positions_.load(entry * lanes_ + lane, 1)[0], int64);
      const auto change_row = [&] { apply_row(position, entry, lane); };
      form_.is_counted ? builder.if_then(position >= 0, change_row) : change_row();
    };
    if (form_.is_counted || form_.staged * form_.width > most_unrolled) return builder.for_range(0, entries, 1, take);
    for (int entry = 0; entry < form_.staged; ++entry) take(count.like(entry));
  });
}

void DeferredChanges::apply_row(Value position, Value entry, Value lane) const {
  ir::Builder& builder = frame_.builder;
  const int memory = frame_.memory(BufferKind::array, array_, dtype_, true);
  for (int column = 0; column < form_.width; ++column) {
    const ir::Address element{memory, position + column};
    Number value = number_of(values_.load((entry * form_.width + column) * lanes_ + lane, 1));
    if (op_ != nullptr) value = math::apply(*op_, std::array{load_number(builder, element, dtype_, 1), value}, dtype_);
    store_number(builder, element, value);
  }
}

}  // namespace isobit::lang

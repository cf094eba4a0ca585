#include <algorithm>

#include "lang/recorder.h"

// `array[indices] += value` is recorded as a load, an op and a store. Once its parallel loop is complete, it is known
// whether iterations can meet at an element, and then the store becomes a scatter.
namespace isobit::lang {
namespace {

using Update = Recorder::Update;

/// Whether a value differs wherever the loop's index along `axis` does.
bool follows_index(const Program& program, Id id, Id loop, int axis) {
  const Statement& statement = program[id];
  if (statement.kind == Kind::index) return statement.region == loop && statement.axis == axis;
  const bool scales = statement.is("multiply");
  if (!scales && !statement.is("add") && !statement.is("subtract")) return false;
  const int fixed = program[statement.operands[0]].is_host ? 0 : 1;
  const Id other = statement.operands[fixed];
  const bool keeps_apart = scales ? literal_integer(value_of(other)).value_or(0) != 0 : program[other].is_host;
  return keeps_apart && follows_index(program, statement.operands[1 - fixed], loop, axis);
}

/// Whether each iteration is sure to update elements of its own.
bool stay_apart(const Program& program, const std::vector<Update>& updates, Id loop) {
  const std::vector<Id>& model = program[updates[0].load].operands;
  for (int loop_axis = 0; loop_axis < length(program[loop].operands); ++loop_axis) {
    bool is_told = false;
    for (int axis = 0; axis < length(model); ++axis) {
      const auto agrees = [&](const Update& update) { return program[update.load].operands[axis] == model[axis]; };
      is_told =
          is_told || (std::ranges::all_of(updates, agrees) && follows_index(program, model[axis], loop, loop_axis));
    }
    if (!is_told) return false;
  }
  return true;
}

void require_only_updated(const Program& program, const std::vector<Update>& updates, Id loop, int array) {
  for (Id id = loop; id < program[loop].end; ++id) {
    const Statement& access = program[id];
    const auto is_part = [&](const Update& update) { return update.load == id || update.store == id; };
    if (!access.accesses() || access.slot != array || std::ranges::any_of(updates, is_part)) continue;
    fail(
        "a parallel loop adds into {} from many iterations, so it may not also {} it; do that in another loop or, if "
        "no two iterations share an element, write a[i] = a[i] + v{}",
        program.arrays[array].name, access.stores() ? "store to" : "read",
        access.location > 0 ? "\n  at " + program.locations[access.location] : "");
  }
}

void update(const Buffer& array, const Indices& indices, const Value& value, bool subtracts) {
  Recorder& recorder = Recorder::current();
  const Value old = array.load(indices);
  const Value result = apply(subtracts ? "subtract" : "add", {old, value});
  Id addend = none;
  if (recorder.parallel_loop() != none && result.shape().empty()) {
    const Value cast = astype(value, array.dtype());
    addend = id_of(subtracts ? apply("negative", {cast}) : cast);
  }
  array.store(indices, result);
  if (addend != none) recorder.updates.push_back({id_of(old), recorder.program().size() - 1, addend});
}

}  // namespace

void Buffer::add(const Indices& indices, const Value& value) const { update(*this, indices, value, false); }
void Buffer::subtract(const Indices& indices, const Value& value) const { update(*this, indices, value, true); }

void settle_updates(Id loop) {
  Recorder& recorder = Recorder::current();
  Program& program = recorder.program();
  std::map<int, std::vector<Update>> by_array;
  for (const Update& update : recorder.updates) by_array[program[update.store].slot].push_back(update);
  recorder.updates.clear();
  for (const auto& [array, updates] : by_array) {
    if (stay_apart(program, updates, loop)) continue;
    require_only_updated(program, updates, loop, array);
    for (const Update& update : updates) {
      program.code[update.store].kind = Kind::scatter;
      program.code[update.store].operands.back() = update.addend;
    }
  }
}

}  // namespace isobit::lang

#include <algorithm>
#include <utility>

#include "lang/record/recorder.h"
#include "lang/record/simplify.h"

// `array[indices] += value` is recorded as a load, an op and a store. Once its parallel loop is complete, it is known
// whether the loop only adds into the array, from iterations that may meet. Then the rules of a scatter hold: the value
// is cast first, and 16-bit floats round once. Those rules fix bits, so they follow from the source and not from a
// call.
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
  const Statement& other = program[statement.operands[fixed]];
  const bool keeps_apart =
      scales ? other.kind == Kind::number && encode("kernel", other.number, other.dtype) != 0 : other.is_host;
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

bool is_only_updated(const Program& program, const std::vector<Update>& updates, Id loop, int array) {
  for (Id id = loop; id < program[loop].end; ++id) {
    const auto is_part = [&](const Update& update) { return update.load == id || update.store == id; };
    if (program[id].accesses() && program[id].slot == array && std::ranges::none_of(updates, is_part)) return false;
  }
  return true;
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
  // The addends stay until it is known which are needed.
  std::vector<Id> addends;
  for (const Update& update : std::exchange(recorder.updates, {})) addends.push_back(update.addend);
  remove_unused(program, loop, program.size(), addends);
  for (const auto& [array, updates] : by_array) {
    if (stay_apart(program, updates, loop) || !is_only_updated(program, updates, loop, array)) continue;
    for (const Update& update : updates) {
      Statement& store = program.code[update.store];
      store.kind = Kind::update;
      store.op = &math::find_op("add");
      store.operands.back() = update.addend;
    }
  }
}

}  // namespace isobit::lang

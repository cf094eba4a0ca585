#include "lang/record/recorder.h"

#include <atomic>
#include <utility>

#include "base/threads.h"
#include "bridge/lang.h"
#include "lang/analyze/rewrite.h"

namespace isobit::lang {
namespace {

constexpr int most_statements = 10000;
constexpr int deepest_nesting = 100;

thread_local Recorder* active = nullptr;
std::atomic<uint64_t> recordings = 0;

bool is_pure(Kind kind) {
  return kind == Kind::number || kind == Kind::size || kind == Kind::apply || kind == Kind::iota ||
         kind == Kind::view || kind == Kind::reduce || kind == Kind::item || kind == Kind::check;
}

}  // namespace

Recorder::Recorder(std::string name)
    : program_{std::move(name)}, serial_(++recordings), outer_(std::exchange(active, this)) {}

Recorder::~Recorder() { active = outer_; }

Recorder& Recorder::current() {
  require(active != nullptr, "the kernel language works only in the body of a kernel; use the array functions here");
  return *active;
}

Program Recorder::finish() {
  require(innermost_ == none, "{}: an error was caught inside a loop or a branch of the kernel; let it pass",
          program_.name);
  remove_unused(program_, 0);
  find_updates(program_, 0, program_.size());
  Phase whole{0, program_.size()};
  for (const Output& result : program_.results) {
    if (result.value != none) whole.cells.push_back(result.value);
  }
  program_.phases = split_into_phases(program_, whole, [&](Id id) { return program_[id].kind == Kind::parallel; });
  return std::move(program_);
}

Value Recorder::append(Statement statement) {
  require(program_.size() < most_statements,
          "a kernel is past the limit of {} statements; unroll less, or split it in two", most_statements);
  statement.region = innermost_;
  statement.location = location;
  if (is_pure(statement.kind)) {
    const Statement& s = statement;
    const PartBits bits = s.kind == Kind::number ? encode_parts("kernel", s.number, s.dtype) : PartBits{};
    const void* how = s.op != nullptr ? static_cast<const void*>(s.op) : s.reduction;
    Id& known =
        known_
            .try_emplace({s.kind, s.dtype, s.is_weak, s.operands, s.slot, s.axis, how, bits, s.integers, s.shape()},
                         none)
            .first->second;
    if (known != none && is_open(program_[known].region)) return Value(handle(known));
    known = program_.size();
  }
  program_.code.push_back(std::move(statement));
  return Value(handle(program_.size() - 1));
}

int Recorder::number(Handle handle) const {
  require(handle.recording == serial_, "a value of one kernel was used in another; pass it as an argument");
  return handle.number;
}

Id Recorder::id(const Value& value) const {
  const Id found = number(value.handle());
  require(is_open(program_[found].region),
          "a value was used after the loop or branch that made it; keep it in a Variable made before that");
  return found;
}

Id Recorder::region(Statement opener, const Block& body) {
  require_stack();
  int depth = 0;
  for (Id outer = innermost_; outer != none; outer = program_[outer].region) ++depth;
  require(depth < deepest_nesting, "loops and branches are nested past the limit of {}", deepest_nesting);
  const Id opened = id(append(std::move(opener)));
  innermost_ = opened;
  body();
  require(innermost_ == opened, "an error was caught inside a loop or a branch of a kernel; let it pass");
  program_.code[opened].end = program_.size();
  innermost_ = program_[opened].region;
  return opened;
}

Id Recorder::parallel_loop() const {
  Id outermost = innermost_;
  while (outermost != none && program_[outermost].kind != Kind::parallel) outermost = program_[outermost].region;
  return outermost;
}

std::vector<Id> ids_of(const std::vector<Value>& values) {
  std::vector<Id> ids(values.size());
  std::ranges::transform(values, ids.begin(), id_of);
  return ids;
}

Statement like(const Value& model, Kind kind, std::vector<Id> operands) {
  const Statement own = statement_of(model);
  return {.kind = kind,
          .dtype = own.dtype,
          .operands = std::move(operands),
          .placement = own.placement,
          .is_anchored = own.is_tile()};
}

void set_location(std::string location) {
  Recorder& recorder = Recorder::current();
  std::vector<std::string>& locations = recorder.program().locations;
  recorder.location = static_cast<int>(std::ranges::find(locations, location) - locations.begin());
  if (recorder.location == length(locations)) locations.push_back(std::move(location));
}

}  // namespace isobit::lang

#include "lang/call/narration.h"

#include <limits>
#include <numeric>

#include "base/check.h"
#include "graph/evaluate.h"
#include "isobit/creation.h"
#include "isobit/lang_messages.h"

namespace isobit::lang {
namespace {

/// Like graph::read, for all the elements of a new array.
template <class T>
std::vector<T> read_whole(const graph::Ref& array) {
  std::vector<T> elements(array.view.size());
  const graph::Storage storage = graph::storage_of(array);
  array.node->device.download(std::as_writable_bytes(std::span(elements)), *storage.buffer, storage.offset);
  return elements;
}

bool may_reach(const CallFacts& call, Id first, Id last, Kind kind) {
  for (Id id = first; id < last; ++id) {
    if (call.program[id].kind == kind && !call.ranges->intervals[id].is_empty()) return true;
  }
  return false;
}

}  // namespace

Role narrating_role(const CallScope& scope, const Phase& phase) {
  Role role{.pass = Role::Pass::narrate};
  const Liveness needs = find_live(scope.program, phase, scope.ranges->notes, role);
  role.is_serial = scope.program[phase.first].kind != Kind::parallel ||
                   std::ranges::any_of(scope.recording.conflicts(phase, scope),
                                       [&](const Conflict& conflict) { return needs.is_read[conflict.array]; });
  return role;
}

bool may_print(const CallFacts& call, const Phase& phase) {
  return may_reach(call, phase.first, phase.last, Kind::print);
}

bool may_report(const CallFacts& call, Id first, Id last) {
  return !call.program.formats.empty() &&
         (may_reach(call, first, last, Kind::print) || may_reach(call, first, last, Kind::stop));
}

Narration::Narration(KernelCall& call, const CallScope& scope, const Phase& phase)
    : call_(call), scope_(scope), run_(call.narrator->runs++), is_needed_(call.narrator->suspects.contains(run_)) {
  if (scope.program.formats.empty()) return;
  can_stop_ = may_reach(scope, phase.first, phase.last, Kind::stop);
  is_needed_ = is_needed_ || may_print(scope, phase);
}

int64_t Narration::fuel(const Role& role, int64_t usual) const {
  if (role.speculates()) return usual;
  const bool is_sure_to_end = is_needed_ && role.pass != Role::Pass::narrate;
  return is_sure_to_end ? std::numeric_limits<int64_t>::max() : usual * call_.narrator->fuel_factor;
}

void Narration::prepare(int64_t groups) {
  if (stretches_.empty()) {
    const int64_t guess = std::max<int64_t>(4096 / groups, 16);
    for (int64_t group = 0; group <= groups; ++group) stretches_.push_back(group * guess);
  }
  buffers_[BufferKind::stretches] = asarray(stretches_, {std::ssize(stretches_)}, Device(call_.device)).impl();
  buffers_[BufferKind::lengths] = call_.filled(groups, int64);
  buffers_[BufferKind::faults] = call_.filled(groups, uint64);
  buffers_[BufferKind::transcript] = call_.filled(stretches_.back(), uint64);
}

bool Narration::finish() {
  call_.checks.require_passed();
  const std::vector<uint64_t> faults = read_whole<uint64_t>(storage_for(BufferKind::faults));
  std::vector<int64_t> lengths = read_whole<int64_t>(storage_for(BufferKind::lengths));
  // In order, the iterations after the first fault would never have run.
  if (const auto fault = std::ranges::find_if(faults, std::identity()); fault != faults.end()) {
    if (scope_.program[Fault(*fault).statement].is_loop()) {
      call_.narrator->fuel_factor *= 16;
      return false;
    }
    std::fill(lengths.begin() + (fault - faults.begin()) + 1, lengths.end(), 0);
    status_ = *fault;
  }
  for (int group = 0; group < length(lengths); ++group) {
    if (lengths[group] <= stretches_[group + 1] - stretches_[group]) continue;
    std::partial_sum(lengths.begin(), lengths.end(), stretches_.begin() + 1);
    return false;
  }
  if (std::ranges::any_of(lengths, std::identity())) read_messages(lengths);
  if (status_ == 0 || scope_.program[Fault(status_).statement].kind != Kind::stop) return true;
  fail<AssertionError>("{}: {}; no array has changed", scope_.program.name, call_.narrator->messages.back().text());
}

void Narration::read_messages(std::span<const int64_t> lengths) const {
  const Program& program = scope_.program;
  const std::vector<uint64_t> words = read_whole<uint64_t>(buffers_.at(BufferKind::transcript));
  for (int group = 0; group < length(lengths); ++group) {
    for (int64_t at = stretches_[group]; at < stretches_[group] + lengths[group];) {
      const Statement& statement = program[static_cast<Id>(words[at++])];
      Message message{.format = program.formats[statement.slot], .is_failure = statement.kind == Kind::stop};
      for (const Id operand : statement.operands) {
        const DType dtype = program[operand].dtype;
        PartBits element{words[at++], is_complex(dtype) ? words[at++] : 0};
        if (dtype == complex64) element[0] |= element[1] << 32;
        message.values.push_back({read_element(std::as_bytes(std::span(element)).data(), dtype), dtype});
      }
      call_.narrator->messages.push_back(std::move(message));
    }
  }
}

void Narration::suspect(const Fault& fault) const {
  if (!can_stop_ || is_needed_) return;
  if (scope_.program[fault.statement].is_loop()) call_.narrator->fuel_factor *= 16;
  call_.narrator->suspects.insert(run_);
  throw Narrator::Again();
}

}  // namespace isobit::lang

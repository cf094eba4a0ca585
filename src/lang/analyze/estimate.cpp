#include "lang/analyze/estimate.h"

namespace isobit::lang {
namespace {

constexpr int64_t short_loop = 8;
/// This is the cost of a branch, which a single thread often mispredicts.
constexpr int branch = 10;

}  // namespace

Estimate::Estimate(const CallFacts& call)
    : program_(call.program), samples_(sample_intervals(call)), is_from_data_(program_.size(), false) {
  for (Id id = 0; id < program_.size(); ++id) {
    const Statement& statement = program_[id];
    const bool computes =
        statement.kind == Kind::apply || statement.kind == Kind::index || statement.kind == Kind::escape;
    const auto is_from_data = [&](Id operand) { return is_from_data_[operand]; };
    is_from_data_[id] = !statement.is_host && (!computes || std::ranges::any_of(statement.operands, is_from_data));
  }
}

Shape Estimate::counts(Id loop) const {
  Shape all;
  for (const Id count : program_[loop].operands) {
    const Int128 most = is_from_data_[count] ? short_loop : max_elements;
    all.push_back(static_cast<int64_t>(std::clamp<Int128>(samples_[count].high, 0, most)));
  }
  return all;
}

double Estimate::trips(Id loop) const {
  double all = program_[loop].operands.empty() ? short_loop : 1;
  for (const int64_t count : counts(loop)) all *= static_cast<double>(count);
  return all;
}

double Estimate::times(Id id, Id first) const {
  double all = 1;
  for (Id loop = program_.loop_of(id); loop >= first; loop = program_.loop_of(loop)) all *= trips(loop);
  return all;
}

double Estimate::work(Id first, Id last) const {
  double all = 0;
  for (Id id = first; id < last; id = program_.next(id)) {
    const Statement& statement = program_[id];
    all += cost_of(statement) * static_cast<double>(layout::element_count(statement.shape()));
    if (statement.end != none)
      all += statement.is_loop() ? trips(id) * (1 + work(id + 1, statement.end)) : branch + work(id + 1, statement.end);
  }
  return all;
}

int cost_of(const Statement& statement) {
  constexpr int access = 4;
  if (statement.kind == Kind::load_local || statement.kind == Kind::store_local) return access;
  if (statement.kind == Kind::apply) return statement.is_host ? 0 : statement.op->cost_in(statement.dtype);
  return statement.updates() ? 2 * access : statement.accesses() ? access : 0;
}

std::optional<double> most_changes_per_iteration(const CallFacts& call, const Phase& phase, int array) {
  const Program& program = call.program;
  double total = 0;
  for (Id id = phase.first; id < phase.last; ++id) {
    if (!program[id].changes_array() || program[id].slot != array) continue;
    auto trips = static_cast<double>(layout::element_count(program[id].shape()));
    for (Id loop = program.loop_of(id); loop != phase.first; loop = program.loop_of(loop)) {
      if (program[loop].operands.empty() || !program.has_host_operands(loop)) return std::nullopt;
      for (const Id count : program[loop].operands) trips *= static_cast<double>(call.host.integer(count));
    }
    total += trips;
  }
  return total;
}

std::optional<double> changes_per_iteration(const CallFacts& call, const Phase& phase, int array) {
  const Program& program = call.program;
  for (Id id = phase.first; id < phase.last; ++id) {
    if (program[id].is_jump()) return std::nullopt;
    if (!program[id].changes_array() || program[id].slot != array) continue;
    for (Id region = program[id].region; region != phase.first; region = program[region].region) {
      if (program[region].kind != Kind::serial) return std::nullopt;
    }
  }
  return most_changes_per_iteration(call, phase, array);
}

}  // namespace isobit::lang

#include "lang/call/schedule.h"

#include <array>
#include <limits>

#include "base/platform.h"
#include "lang/analyze/estimate.h"
#include "lang/analyze/log_form.h"
#include "lang/analyze/rewrite.h"
#include "lang/analyze/role.h"

namespace isobit::lang {
namespace {

/// Each watched or scanned array takes a buffer of the launch, and some devices have few.
constexpr int most_watched = 4;
constexpr int most_scanned = 4;
constexpr double impossible = std::numeric_limits<double>::infinity();

/// All of these are times, measured in instructions of one thread.
struct Costs {
  double launch;
  /// How many iterations run in the time of one, and how many wait for memory at once.
  double width;
  double threads;
  /// What an access adds where the data picks an element of an array that is larger than a core's caches.
  double miss;
  /// A log takes this many launches to sort and scatter, and each entry this long.
  double log_launches;
  double logged_change;
  double deferred_change = 6;
  /// The time for one thread to claim and verify an access, and the time to clear a mark.
  double watched_access;
  double mark;

  static Costs of(const Machine& machine) {
    if (machine.only_interprets)
      return {.launch = 24,
              .width = 64,
              .threads = 64,
              .miss = 0,
              .log_launches = 2,
              .logged_change = 1,
              .watched_access = 16,
              .mark = 0};
    if (machine.family == Target::Family::gpu)
      return {.launch = 1024,
              .width = 16384,
              .threads = 16384,
              .miss = 0,
              .log_launches = 12,
              .logged_change = 0.01,
              .watched_access = 64,
              .mark = 4};
    static const double threads = platform::allowed_cores();
    return {.launch = 32768,
            .width = std::max(4 * threads, 8.0),
            .threads = threads,
            .miss = 40,
            .log_launches = 4,
            .logged_change = 40,
            .watched_access = 40,
            .mark = 2};
  }
};

std::vector<int> always_logged(const Program& program, const Phase& phase) {
  std::vector<int> arrays;
  for (const Statement& statement : statements_of(program, phase)) {
    if (program.is_always_logged(statement) && std::ranges::count(arrays, statement.slot) == 0)
      arrays.push_back(statement.slot);
  }
  return arrays;
}

/// A log can stand in for an array that the loop only updates by one op, or only stores to. Stores in an inner loop
/// are many and seldom meet, so checking them is cheaper.
bool can_log(const Program& program, const Phase& phase, const Conflict& conflict) {
  const Statement& model = program[conflict.change];
  if (model.kind == Kind::update && model.op == &math::find_op("multiply")) return false;
  for (Id id = phase.first; id < phase.last; ++id) {
    const Statement& access = program[id];
    if (!access.accesses() || access.slot != conflict.array) continue;
    const bool stores = access.kind == Kind::store || access.kind == Kind::scatter;
    const bool fits = access.updates() || (stores && program.loop_of(id) == phase.first);
    if (!fits || access.op != model.op) return false;
  }
  return true;
}

bool counts_log(const CallFacts& call, const Phase& phase, const std::vector<int>& logged) {
  return std::ranges::any_of(logged, [&](int array) { return !changes_per_iteration(call, phase, array); });
}

/// Whether a phase holds a loop that is serial only because it carries a variable. In an expansion that variable is an
/// array, which may be a counter.
bool holds_carrying_loop(const Program& program, const Phase& phase) {
  for (Id id = phase.first; id < phase.last; id = program.next(id)) {
    const Statement& loop = program[id];
    if (loop.kind == Kind::serial && !loop.operands.empty() && program.break_of(id) == none) return true;
  }
  return false;
}

/// Guesses the counts of a phase's loop without running the call.
Shape guess_counts(const CallScope& scope, const Phase& phase, const Machine& machine) {
  const bool can_learn = machine.may_wait || scope.program.has_host_operands(phase.first);
  if (scope.program[phase.first].kind != Kind::parallel || !can_learn) return {};
  return Estimate(scope).counts(phase.first);
}

CallScope enter_middle(const CallScope& scope, const Phase& phase) {
  const Program& program = scope.program;
  const Id region = region_of(program, phase);
  Shape indices;
  if (region != none && program[region].is_loop()) {
    const std::vector<Interval>& samples = sample_intervals(scope);
    for (int axis = 0; axis < length(program[region].operands); ++axis)
      indices.push_back(static_cast<int64_t>(samples[region + 1 + axis].low));
  }
  CallScope inner = scope.expanded(phase);
  inner.enter(region, indices);
  return inner;
}

PhaseSchedule serial_schedule(const CallScope& scope, const Phase& phase, const Shape& counts) {
  return {.counts = counts, .conflicts = scope.recording.conflicts(phase, scope)};
}

/// Estimates the time of each schedule that a phase allows, and keeps the quickest.
class Chooser {
 public:
  Chooser(const CallScope& scope, const Phase& phase, PhaseSchedule serial, const Machine& machine)
      : best(std::move(serial)),
        scope_(scope),
        program_(scope.program),
        phase_(phase),
        machine_(machine),
        costs_(Costs::of(machine)),
        estimate_(scope),
        is_parallel_(!best.counts.empty()) {
    for (const int64_t count : best.counts) iterations_ *= static_cast<double>(count);
    const Id loop = phase.first;
    work_ = is_parallel_ ? iterations_ * (1 + estimate_.work(loop + 1, program_[loop].end))
                         : estimate_.work(phase.first, phase.last);
    best.logged = always_logged(program_, phase);
    // Only the host can take a jump out of the phase.
    time = program_.jumps_out(phase.first) ? impossible : costs_.launch + work_ + misses();
    if (is_parallel_) {
      try_deferred();
      const std::vector<int> counters = find_counters();
      for (const bool logs_stores : {true, false}) {
        try_parallel(logs_stores, {});
        if (!counters.empty()) try_parallel(logs_stores, counters);
      }
    }
    try_expanded();
  }

  PhaseSchedule best;
  double time;

 private:
  double accesses_to(const std::vector<int>& arrays) const {
    double each = 0;
    for (Id id = phase_.first; id < phase_.last; ++id) {
      if (!program_[id].accesses() || std::ranges::count(arrays, program_[id].slot) == 0) continue;
      each += estimate_.times(id, phase_.first + 1) * static_cast<double>(layout::element_count(program_[id].shape()));
    }
    return each * iterations_;
  }

  /// Programs that raced with each other could part their threads at a barrier, so their rehearsals may not store.
  bool can_check(const std::vector<int>& watched) const {
    if (length(watched) > most_watched) return false;
    if (program_[phase_.first].slot == 0) return true;
    const Role role{.pass = Role::Pass::verify, .watched = watched};
    const Liveness needs = find_live(program_, phase_, scope_.ranges->notes, role);
    return std::ranges::none_of(watched, [&](int array) { return needs.is_changed[array]; });
  }

  double misses() const {
    std::vector<int> arrays;
    for (const Conflict& conflict : best.conflicts) {
      const int64_t bytes = scope_.views[conflict.array].size() * itemsize(program_.arrays[conflict.array].dtype);
      if (!conflict.is_plain && bytes > cache_bytes / 16) arrays.push_back(conflict.array);
    }
    return costs_.miss * accesses_to(arrays);
  }

  /// Iterations are likely to meet in an array that has fewer elements than there are iterations.
  double chance_of_meeting(const std::vector<int>& watched) const {
    const auto is_crowded = [&](int array) { return static_cast<double>(scope_.views[array].size()) < iterations_; };
    // A GPU's one thread is so slow that any chance of avoiding it is worth a check.
    const double if_crowded = machine_.family == Target::Family::gpu || machine_.only_interprets ? 0.5 : 1;
    return std::ranges::any_of(watched, is_crowded) ? if_crowded : 1.0 / 16;
  }

  const Counter& counter(int array) const { return *scope_.recording.counter(phase_, array); }

  /// Whether the scans of some counters keep the iterations apart in an array.
  bool settles(const std::vector<int>& counters, int array) const {
    return std::ranges::any_of(counters,
                               [&](int own) { return own == array || counter(own).separates(scope_, array); });
  }

  bool can_scan(const Conflict& conflict, const std::vector<int>& earlier) const {
    const bool has_log = can_log(program_, phase_, conflict);
    if (program_.is_always_logged(program_[conflict.change]) ||
        (has_log && changes_per_iteration(scope_, phase_, conflict.array))) {
      return false;
    }
    const Counter* found = scope_.recording.counter(phase_, conflict.array);
    if (found == nullptr || (has_log && machine_.may_wait && found->reach != Counter::Reach::fixed)) return false;
    const auto is_unknown = [&](const Conflict& other) {
      return std::ranges::count(found->inputs, other.array) > 0 && std::ranges::count(earlier, other.array) == 0;
    };
    return (machine_.may_wait || found->reach != Counter::Reach::counted) &&
           std::ranges::none_of(best.conflicts, is_unknown) && found->holds(scope_);
  }

  /// The arrays that are best scanned, if any is. The rehearsal of one may read those before it.
  std::vector<int> find_counters() const {
    std::vector<int> counters;
    while (length(counters) < most_scanned) {
      const auto next = std::ranges::find_if(best.conflicts, [&](const Conflict& conflict) {
        return !settles(counters, conflict.array) && can_scan(conflict, counters);
      });
      if (next == best.conflicts.end()) break;
      counters.push_back(next->array);
    }
    return counters;
  }

  /// The time of a counter's rehearsal, sort and scan. A rehearsal is guessed to do half of the loop's work.
  double scan_time(int array) const {
    const Counter& own = counter(array);
    const bool sorts = own.reach != Counter::Reach::fixed;
    const double visits = own.reach == Counter::Reach::counted ? accesses_to({array}) / 2
                                                               : iterations_ * own.visits_per_iteration(scope_);
    if (visits > max_elements) return impossible;
    return costs_.launch * (3 + (sorts ? costs_.log_launches : 0)) +
           work_ / 2 / std::clamp(iterations_, 1.0, costs_.width) + costs_.logged_change * visits * (sorts ? 1 : 0.25);
  }

  void try_deferred() {
    constexpr double lanes = 4;
    if (machine_.family != Target::Family::cpu || !best.logged.empty() || program_[phase_.first].slot > 0 ||
        program_[phase_.last - 1].kind == Kind::total || !program_.formats.empty())
      return;
    std::vector<int> arrays;
    for (const Conflict& conflict : best.conflicts) {
      if (!can_log(program_, phase_, conflict) || !can_defer(scope_, phase_, conflict.array)) return;
      arrays.push_back(conflict.array);
    }
    time = std::min(time, costs_.launch + work_ / lanes + costs_.deferred_change * accesses_to(arrays) + misses());
    best.deferred = std::move(arrays);
  }

  /// An array that is only stored to is logged if `logs_stores` is set, and is watched otherwise.
  void try_parallel(bool logs_stores, const std::vector<int>& counters) {
    PhaseSchedule tried{.counts = best.counts,
                        .conflicts = best.conflicts,
                        .logged = always_logged(program_, phase_),
                        .scanned = counters};
    for (const Conflict& conflict : tried.conflicts) {
      if (std::ranges::count(tried.logged, conflict.array) > 0 || settles(counters, conflict.array)) continue;
      const bool wants_log = logs_stores || program_[conflict.change].updates();
      if (wants_log && can_log(program_, phase_, conflict) &&
          (machine_.may_wait || changes_per_iteration(scope_, phase_, conflict.array))) {
        tried.logged.push_back(conflict.array);
      } else if (conflict.is_plain) {
        return;
      } else {
        tried.watched.push_back(conflict.array);
      }
    }
    const bool checks = !tried.watched.empty();
    if (checks && !can_check(tried.watched)) return;
    tried.order = checks ? LoopOrder::checked : LoopOrder::parallel;

    double watching = (checks ? 3 * misses() : 0) + costs_.watched_access * accesses_to(tried.watched);
    for (const int array : tried.watched) watching += costs_.mark * static_cast<double>(scope_.views[array].size());
    const double launches = 1 + (checks ? 5 : 0) + (tried.needs_counting(scope_, phase_) ? 6 : 0) +
                            costs_.log_launches * length(tried.logged);
    // A check that fails is followed by the serial loop. A log that is not sorted is scattered by one thread.
    const double risk = checks ? (work_ + misses()) * chance_of_meeting(tried.watched) : misses();
    double total = costs_.launch * launches + work_ / std::clamp(iterations_, 1.0, costs_.width) +
                   watching / costs_.threads + costs_.logged_change * accesses_to(tried.logged) + risk;
    for (const int array : counters) total += scan_time(array);
    if (total >= time && !tried.conflicts.empty()) return;
    best = std::move(tried);
    time = total;
  }

  void try_expanded() {
    const Id region = region_of(program_, phase_);
    if (program_[phase_.first].is_jump()) return expand(0);
    const bool is_of_use = time == impossible || program_.nests_loop(phase_.first, phase_.last) ||
                           (region == none && holds_carrying_loop(program_, phase_));
    const bool waits = region != none && !program_.has_host_operands(region);
    const bool has_tiles = program_[phase_.first].kind == Kind::parallel && program_[phase_.first].slot > 0;
    if (!is_of_use || (waits && !machine_.may_wait) || has_tiles || !always_logged(program_, phase_).empty()) return;
    // Independent iterations stay parallel, in place and with no wait, however few they are.
    if (is_parallel_ && best.conflicts.empty() && iterations_ > 1) return;

    const bool loops = region != none && program_[region].is_loop();
    const double trips = std::max(is_parallel_ ? iterations_ : loops ? estimate_.trips(region) : 1, 1.0);
    const double start = costs_.launch * (waits ? 2 : 1);
    if (start + trips * costs_.launch >= time) return;
    const CallScope inner = enter_middle(scope_, phase_);
    double each = 0;
    for (const Phase& phase : inner.program.phases)
      each += Chooser(inner, phase, serial_schedule(inner, phase, guess_counts(inner, phase, machine_)), machine_).time;
    if (start + trips * each < time) expand(start + trips * each);
  }

  void expand(double total) {
    best = {.counts = std::move(best.counts), .order = LoopOrder::expanded, .conflicts = std::move(best.conflicts)};
    time = total;
  }

  const CallScope& scope_;
  const Program& program_;
  const Phase& phase_;
  const Machine& machine_;
  Costs costs_;
  Estimate estimate_;
  /// The phase is a parallel loop whose counts are known.
  bool is_parallel_;
  double iterations_ = 1;
  double work_;
};

/// A loop repeats its calls, and weighing the schedules of a phase takes longer than a launch.
PhaseSchedule recall_or_choose(const CallScope& scope, const Phase& phase, PhaseSchedule serial,
                               const Machine& machine) {
  struct Choice {
    /// Calls share them only if they have one program, and equal numbers and views.
    std::shared_ptr<const Ranges> ranges;
    Id first = none;
    Machine machine{};
    PhaseSchedule schedule;
  };
  thread_local std::array<Choice, 16> recent;
  thread_local std::size_t made = 0;
  for (const Choice& choice : recent) {
    if (choice.ranges == scope.ranges && choice.first == phase.first && choice.machine == machine &&
        choice.schedule.counts == serial.counts) {
      return choice.schedule;
    }
  }
  Choice& oldest = recent[made++ % recent.size()];
  oldest = {scope.ranges, phase.first, machine, Chooser(scope, phase, std::move(serial), machine).best};
  return oldest.schedule;
}

}  // namespace

bool PhaseSchedule::needs_counting(const CallScope& call, const Phase& phase) const {
  const auto is_counted = [&](int array) {
    return call.recording.counter(phase, array)->reach == Counter::Reach::counted;
  };
  return counts_log(call, phase, logged) || std::ranges::any_of(scanned, is_counted);
}

std::vector<Role> PhaseSchedule::roles(const CallScope& call, const Phase& phase) const {
  std::vector<Role> all;
  for (std::vector<int> so_far; const int array : scanned) {
    so_far.push_back(array);
    if (call.recording.counter(phase, array)->reach == Counter::Reach::counted)
      all.push_back({.pass = Role::Pass::count_visits, .scanned = so_far});
    all.push_back({.pass = Role::Pass::visit, .scanned = so_far});
  }
  const auto add = [&](Role::Pass pass) {
    const bool is_gated = order == LoopOrder::checked;
    if (order != LoopOrder::serial)
      all.push_back({.pass = pass, .is_gated = is_gated, .logged = logged, .scanned = scanned});
    if (order != LoopOrder::parallel)
      all.push_back({.pass = pass, .is_serial = true, .is_gated = is_gated, .logged = logged, .scanned = scanned});
  };
  if (order == LoopOrder::checked) {
    for (const Role::Pass pass : {Role::Pass::claim, Role::Pass::verify})
      all.push_back({.pass = pass, .watched = watched, .scanned = scanned});
  }
  if (counts_log(call, phase, logged)) add(Role::Pass::count);
  add(Role::Pass::run);
  all.back().deferred = deferred;
  return all;
}

PhaseSchedule choose_schedule(const CallScope& scope, const Phase& phase, const Shape& counts, const Machine& machine) {
  const Program& program = scope.program;
  // Most phases have one sensible schedule, and are spared the estimates.
  const bool is_simple = !program.nests_loop(phase.first, phase.last) && !program.jumps_out(phase.first);
  if (program[phase.first].kind != Kind::parallel && is_simple && !holds_carrying_loop(program, phase)) return {};
  PhaseSchedule serial = serial_schedule(scope, phase, counts);
  if (!counts.empty() && (is_simple || layout::element_count(counts) != 1) && serial.conflicts.empty())
    return {.counts = counts, .order = LoopOrder::parallel, .logged = always_logged(program, phase)};
  return recall_or_choose(scope, phase, std::move(serial), machine);
}

void survey(const CallScope& scope, const Machine& machine, const Survey& visit) {
  for (const Phase& phase : scope.program.phases) {
    if (scope.program[phase.first].is_jump()) continue;
    const PhaseSchedule schedule = choose_schedule(scope, phase, guess_counts(scope, phase, machine), machine);
    visit(scope, phase, schedule);
    if (schedule.order == LoopOrder::expanded) survey(enter_middle(scope, phase), machine, visit);
  }
}

}  // namespace isobit::lang

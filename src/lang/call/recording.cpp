#include "lang/call/recording.h"

#include <atomic>

#include "base/platform.h"
#include "base/threads.h"
#include "isobit/creation.h"
#include "lang/analyze/rewrite.h"
#include "lang/record/precision.h"
#include "lang/record/recorder.h"
#include "math/ops.h"

namespace isobit::lang {

Recording::Recording(Program recorded) : program(std::move(recorded)), host_code(program) {
  for (const Phase& phase : program.phases) {
    if (program[phase.first].kind == Kind::parallel) dependences_.try_emplace(phase.first, program, phase.first);
  }
}

void Recording::analyze(CallFacts& call) const {
  const std::scoped_lock lock(mutex_);
  if (!latest_ || latest_->given.host != call.host || latest_->given.views != call.views) {
    CallFacts found = call;
    host_code.run(found.host);
    for (const ArrayInfo& info : std::span(program.arrays).subspan(call.views.size())) {
      Shape& shape = found.views.emplace_back().shape;
      for (const Id size : info.sizes) shape.push_back(found.host.integer(size));
    }
    found.ranges = find_ranges(found);
    latest_.emplace(Analysis{call, std::move(found)});
  }
  call.host = latest_->found.host;
  call.views = latest_->found.views;
  call.ranges = latest_->found.ranges;
}

std::vector<Conflict> Recording::conflicts(const Phase& phase, const CallFacts& call) const {
  const auto found = dependences_.find(phase.first);
  return found != dependences_.end() ? found->second.conflicts(call) : std::vector<Conflict>();
}

const Counter* Recording::counter(const Phase& phase, int array) const {
  const std::scoped_lock lock(mutex_);
  const std::pair key(phase.first, array);
  if (!counters_.contains(key)) counters_.emplace(key, find_counter(program, phase, array));
  const std::optional<Counter>& found = counters_.at(key);
  return found ? &*found : nullptr;
}

const Recording& Recording::expanded(const Phase& phase) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Recording>& known = expansions_[phase.first];
  if (known == nullptr) known = std::make_shared<const Recording>(expand(program, phase));
  return *known;
}

Array Recording::table(int number, const Device& device) const {
  const std::pair<int, const void*> key(number, &device.impl());
  std::unique_lock lock(mutex_);
  if (const auto found = tables_.find(key); found != tables_.end()) return found->second;
  // A thread that holds the device's lock may be waiting for this one.
  lock.unlock();
  const ArrayInfo& info = program.arrays[number];
  const Array elements = from_bytes(info.contents, info.shape, info.dtype, device);
  lock.lock();
  return tables_.try_emplace(key, elements).first->second;
}

// A variant's notes end with its phase, so no two phases have equal ones.
const Lowered& Recording::lower(const Phase& phase, const Variant& variant) const {
  static std::atomic<uint64_t> kernels = 0;
  const std::scoped_lock lock(mutex_);
  if (const auto found = lowered_.find(variant); found != lowered_.end()) return found->second;
  Lowered lowered = lang::lower(program, phase, variant);
  lowered.key = fmt::format("user {}", ++kernels);
  return lowered_.emplace(variant, std::move(lowered)).first->second;
}

CallScope CallScope::expanded(const Phase& phase) const {
  const Recording& inner = recording.expanded(phase);
  CallScope scope{{inner.program, host, views}, inner};
  scope.views.resize(inner.program.arrays.size());
  return scope;
}

void CallScope::enter(Id loop, std::span<const int64_t> indices) {
  // Without indices, one call is often like the last.
  if (indices.empty()) return recording.analyze(*this);
  for (int axis = 0; axis < length(indices); ++axis) host.set(loop + 1 + axis, {static_cast<uint64_t>(indices[axis])});
  recording.host_code.run(host);
  ranges = find_ranges(*this);
}

}  // namespace isobit::lang

namespace isobit {

struct detail::KernelCache::State {
  std::string name;
  std::vector<std::string> parameters;
  std::mutex mutex{};
  /// The key is the dtype and the rank of each argument, and then the default dtype. A scalar's rank is -1, or -2 if it
  /// keeps 64 bits. The recordings under one key have fixed different sizes.
  std::multimap<Shape, std::shared_ptr<const lang::Recording>> recordings{};

  /// Returns null if no recording holds for the call.
  std::shared_ptr<const lang::Recording> known(const Shape& signature,
                                               std::span<const KernelArgument> arguments) const {
    const auto holds = [&](const auto& fixed) {
      return lang::array_of(arguments[fixed.first.first])->dim(fixed.first.second) == fixed.second;
    };
    for (auto [each, end] = recordings.equal_range(signature); each != end; ++each) {
      if (std::ranges::all_of(each->second->program.fixed_sizes, holds)) return each->second;
    }
    return nullptr;
  }

  lang::Program record(const Shape& signature, std::span<const KernelArgument> arguments, const KernelBody& body,
                       const std::set<int>& ordered_loops = {}) const {
    lang::Recorder recorder(name);
    for (const KernelArgument& argument : arguments) {
      const Array* array = lang::array_of(argument);
      recorder.shapes.push_back(array != nullptr ? array->shape() : Shape());
    }
    recorder.ordered_loops = ordered_loops;
    std::vector<KernelParameter> given;
    for (int slot = 0; 2 * slot + 1 < length(signature); ++slot) {
      const auto dtype = static_cast<DType>(signature[2 * slot]);
      const auto rank = static_cast<int>(signature[2 * slot + 1]);
      if (rank < 0) {
        const Scalar model = rank == -2 ? Scalar().with_64_bits() : Scalar();
        lang::note_number(model);
        given.emplace_back(recorder.append({.kind = lang::Kind::argument,
                                            .dtype = dtype,
                                            .slot = slot,
                                            .number = model,
                                            .is_weak = true,
                                            .is_host = true}));
        continue;
      }
      lang::note_array(dtype);
      std::vector<lang::ArrayInfo>& arrays = recorder.program().arrays;
      given.emplace_back(lang::Buffer(recorder.handle(length(arrays))));
      arrays.push_back(
          {slot < length(parameters) ? parameters[slot] : fmt::format("argument {}", slot + 1), dtype, rank, slot});
    }
    body(given);
    return recorder.ordered_loops == ordered_loops ? recorder.finish()
                                                   : record(signature, arguments, body, recorder.ordered_loops);
  }
};

detail::KernelCache::KernelCache(std::string name, std::vector<std::string> parameters)
    : state_(new State{std::move(name), std::move(parameters)}) {}

std::shared_ptr<const lang::Recording> detail::KernelCache::find(std::span<const KernelArgument> arguments,
                                                                 const KernelBody& body) const {
  Shape signature;
  for (const KernelArgument& argument : arguments) {
    const Array* array = lang::array_of(argument);
    signature.push_back(
        static_cast<int>(array != nullptr ? array->dtype() : math::weak_dtype(std::get<Scalar>(argument))));
    signature.push_back(array != nullptr ? array->ndim() : std::get<Scalar>(argument).keeps_64_bits() ? -2 : -1);
  }
  signature.push_back(static_cast<int>(default_dtype()));
  std::unique_lock lock(state_->mutex);
  if (auto found = state_->known(signature, arguments)) return found;
  // The body is the user's code, which may wait for another thread that calls this kernel.
  lock.unlock();
  require_stack();
  const platform::DefaultFloatMode float_mode;
  lang::Program program;
  lang::record_in_precision([&] { program = state_->record(signature, arguments, body); });
  const auto recording = std::make_shared<const lang::Recording>(std::move(program));
  lock.lock();
  if (auto found = state_->known(signature, arguments)) return found;
  return state_->recordings.emplace(signature, recording)->second;
}

void Kernel::check_parameters(const std::string& name, const std::vector<detail::KernelParameter>& given,
                              const std::vector<bool>& takes_array) {
  require<TypeError>(given.size() == takes_array.size(), "{}: takes {} arguments, not {}", name, takes_array.size(),
                     given.size());
  for (int slot = 0; slot < length(given); ++slot) {
    require<TypeError>(std::holds_alternative<lang::Buffer>(given[slot]) == takes_array[slot],
                       "{}: argument {} must be {}", name, slot + 1, takes_array[slot] ? "an array" : "a number");
  }
}

}  // namespace isobit

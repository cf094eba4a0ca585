#include "bridge/program.h"

#include <algorithm>
#include <utility>

#include "base/interrupts.h"
#include "base/platform.h"
#include "math/indices.h"
#include "runtime/compiler/compiler.h"
#include "runtime/replay/launch_list.h"
#include "transforms/program/batches.h"
#include "transforms/program/open_checks.h"
#include "transforms/program/recording.h"
#include "transforms/program/repeats.h"
#include "transforms/program/workspace.h"

namespace isobit {

struct bridge::Program::State {
  using Entries = std::vector<runtime::Tape::Entry>;

  State(runtime::Tape tape, transforms::RecordedProgram of_tape, Options given)
      : device(tape.device),
        options(std::move(given)),
        recorded(std::move(of_tape)),
        workspace(transforms::plan_workspace(tape, recorded.outer_slots())),
        slots(std::move(tape.slots)),
        numbers_read(std::move(tape.numbers_read)),
        early(list_of(std::span(tape.entries).first(recorded.early_launches))),
        rest(list_of(std::span(tape.entries).subspan(recorded.early_launches))) {}

  runtime::LaunchList list_of(std::span<runtime::Tape::Entry> entries) const {
    return {device, Entries(std::make_move_iterator(entries.begin()), std::make_move_iterator(entries.end())),
            options.is_long};
  }

  SmallVector<runtime::Region> regions_of(std::span<void* const> buffers) const {
    SmallVector<runtime::Region> regions(slots.size());
    for (int slot = 0; slot < length(slots); ++slot) {
      regions[slot].bytes = slots[slot].bytes;
      if (workspace.offsets[slot] >= 0)
        regions[slot].memory = static_cast<std::byte*>(buffers.back()) + workspace.offsets[slot];
      if (slots[slot].constant != nullptr) regions[slot].memory = slots[slot].constant->memory();
    }
    for (int i = 0; i < length(recorded.slots); ++i) regions[recorded.slots[i]].memory = buffers[i];
    return regions;
  }

  /// Runs some launches, which leave a fault in `fault_slot` unless that is -1.
  void run(runtime::LaunchList& launches, int fault_slot, runtime::Stream& stream, std::span<runtime::Region> regions,
           std::span<const Scalar> numbers) {
    const auto held = device.lock();
    launches.prepare(numbers);
    std::shared_ptr<runtime::Buffer> fault;
    if (fault_slot >= 0) {
      fault = device.allocate(itemsize(math::fault_dtype), stream);
      fault->before_access(stream, true);
      regions[fault_slot].memory = fault->memory();
    }
    for (const runtime::Tape::Slot& slot : slots) {
      if (slot.constant != nullptr) slot.constant->before_access(stream, false);
    }
    {
      const auto whole = interrupts::hold_off(recorded.writes && &launches == &rest);
      launches.run(stream, regions);
    }
    const runtime::Mark mark = stream.mark();
    for (const runtime::Tape::Slot& slot : slots) {
      if (slot.constant != nullptr) slot.constant->after_access(mark, false);
    }
    if (fault != nullptr) transforms::open_check(options.name, std::move(fault), stream);
  }

  runtime::Device& device;
  Options options;
  transforms::RecordedProgram recorded;
  transforms::Workspace workspace;
  std::vector<runtime::Tape::Slot> slots;
  std::set<int> numbers_read;
  runtime::LaunchList early;
  runtime::LaunchList rest;
};

bridge::Program::Program(const Function& function, const std::vector<Input>& inputs, Device device, Options options) {
  runtime::Tape tape(device.impl(), true);
  const runtime::Tape::Scope running(&tape);
  transforms::RecordedProgram recorded = transforms::record_program(tape, function, inputs);
  transforms::drop_repeated_launches(tape, recorded.early_launches, recorded.outer_slots());
  const auto held = device.impl().lock();
  transforms::batch_launches(tape, recorded.early_launches, recorded.outer_slots());
  state_ = std::make_shared<State>(std::move(tape), std::move(recorded), std::move(options));
}

bool bridge::Program::compile() const {
  State& state = *state_;
  if (state.device.is_host() && !state.options.is_long) return true;
  const auto held = state.device.lock();
  std::vector<const runtime::Tape::Entry*> entries;
  std::vector<runtime::CachedKernel*> kernels;
  for (const runtime::LaunchList* list : {&state.early, &state.rest}) {
    for (const runtime::Tape::Entry& entry : list->entries())
      kernels.push_back(entries.emplace_back(&entry)->kernel.cached.get());
  }
  state.device.compiler().compile_together(std::move(kernels));
  return std::ranges::all_of(entries, [](const runtime::Tape::Entry* entry) {
    const driver::Module* const module = entry->kernel.cached->module.get();
    return module == nullptr || module->max_group_size() >= entry->launch.group_size;
  });
}

const std::set<int>& bridge::Program::numbers_read() const { return state_->numbers_read; }

int64_t bridge::Program::workspace_bytes() const { return state_->workspace.bytes; }

void bridge::Program::run(const std::optional<Stream>& stream, std::span<void* const> buffers,
                          std::span<const Scalar> numbers) const {
  State& state = *state_;
  const transforms::RecordedProgram& recorded = state.recorded;
  const platform::DefaultFloatMode float_mode;
  const runtime::Tape::Scope untraced(nullptr);
  runtime::Stream& on = *(stream ? stream->impl() : state.device.default_stream());
  SmallVector<runtime::Region> regions = state.regions_of(buffers);
  transforms::limit_open_checks();
  if (recorded.early_launches > 0) state.run(state.early, recorded.early_fault, on, regions, numbers);
  if (recorded.writes) await_checks();
  state.run(state.rest, recorded.late_fault, on, regions, numbers);
}

}  // namespace isobit

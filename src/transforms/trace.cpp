#include "bridge/trace.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/interrupts.h"
#include "base/key.h"
#include "base/platform.h"
#include "bridge/arrays.h"
#include "graph/evaluate.h"
#include "graph/number_limits.h"
#include "ops/arguments.h"
#include "ops/array/traced_copies.h"
#include "ops/indexing/deferred_errors.h"
#include "runtime/replay/replay.h"

namespace isobit {
namespace {

using graph::Ref;
using layout::View;
using runtime::Buffer;
using runtime::Tape;

/// How a trace sees an argument: at the start of a buffer, and with its own strides if it has no gaps.
View view_in_trace(const Array& x) {
  const View& own = x.impl().view;
  return x.size() > 0 && own.is_dense() ? View{own.shape, own.strides} : View::row_major(own.shape);
}

/// Copies the elements that such a view spans into a new buffer.
std::shared_ptr<Buffer> copy_for_trace(const Array& x) {
  Ref elements = x.impl();
  if (elements.view.is_dense()) elements.view = {{view_in_trace(x).last_position() + 1}, {1}, elements.view.offset};
  return graph::storage_of(graph::row_major_copy(std::move(elements))).buffer;
}

/// Makes an array like `x`, as a trace sees it, over such a buffer.
Array over_trace_buffer(std::shared_ptr<Buffer> buffer, const Array& x) {
  const View view = view_in_trace(x);
  const int64_t size = view.size() > 0 ? view.last_position() + 1 : 0;
  return Array(graph::stored(std::move(buffer), 0, size, x.dtype(), view, x.device().impl()));
}

bool same_layout(const View& a, const View& b) {
  return a.shape == b.shape && layout::same_steps(a.shape, a.strides, b.strides);
}

/// The elements of `x` that a view of its copy in a trace stands for, if a view of `x` can reach them.
std::optional<Ref> same_elements(const Ref& in_trace, const Array& x) {
  const Ref& real = x.impl();
  if (in_trace.node->dtype != x.dtype()) return std::nullopt;
  View view = in_trace.view;
  view.offset += in_trace.node->offset;
  if (real.view.is_dense()) return Ref{real.node, {view.shape, view.strides, view.offset + real.view.offset}};
  const auto composed = layout::compose(view, real.view);
  if (const auto* seen = std::get_if<View>(&composed)) return Ref{real.node, *seen};
  return std::nullopt;
}

runtime::Device& device_of(const std::vector<Array>& arguments) {
  for (const Array& x : arguments) {
    require<DeviceError>(x.device() == arguments[0].device(),
                         "compile: the arguments are on {} and {}; move one with to_device",
                         arguments[0].device().name(), x.device().name());
  }
  return (arguments.empty() ? default_device() : arguments[0].device()).impl();
}

}  // namespace

struct bridge::Trace::State {
  /// An argument or an input.
  struct Parameter {
    DType dtype;
    View view;
    bool is_shared;
    /// It is -1 for an array with no elements, and for an input that nothing uses.
    int slot = -1;
    bool is_read_by_host = false;
  };
  /// An array that a replay gives.
  struct Output {
    /// Its node has a buffer only if that is a constant. Otherwise the buffer is that of `outer_slots[outer]`.
    Ref model;
    int outer = -1;
    /// The number of the result that holds the first fault of its index checks.
    int fault = -1;
    /// The argument in shared memory that it is a view of, if any.
    int shared_argument = -1;
  };
  /// Memory that is shared with other libraries, and that a launch reads.
  struct SharedRead {
    /// It is null if the memory is an argument's.
    std::shared_ptr<Buffer> captured;
    int argument;
    int last_launch;
  };

  runtime::Device& device;
  std::vector<Parameter> parameters{};
  int argument_count = 0;
  /// The slots whose buffers differ in each replay: first the parameters', and then the results'.
  std::vector<int> outer_slots{};
  /// In order, these are what the function returns, the new values of `changed`, the destination and the values of each
  /// `copy_to`, and the faults.
  std::vector<Output> results{};
  int returned = 0;
  std::vector<int> changed{};
  /// For each `copy_to`, how many launches come before it.
  std::vector<int> copies{};
  std::vector<SharedRead> shared_reads{};
  /// The number of the result that has a fault for each store with indices on the device.
  int store_fault = -1;
  std::vector<std::shared_ptr<const ops::StoreSite>> store_sites{};
  std::set<int> numbers_read{};
  graph::NumberLimits number_limits{};
  std::optional<runtime::Replay> replay{};

  /// The number of the result that is the destination of a `copy_to`. The next result holds its values.
  int destination_of(int copy) const { return returned + length(changed) + 2 * copy; }

  /// Adds the faults, and evaluates everything.
  void finish(const std::vector<Ref>& refs, ops::TracedStores& stores) {
    const auto add_fault = [&](const graph::Checks& checks) {
      if (checks.empty()) return -1;
      Ref fault = checks.first_fault();
      results.push_back({std::move(fault)});
      return length(results) - 1;
    };
    for (const Ref& ref : refs) results.push_back({ref});
    std::map<graph::Checks, int> faults;
    for (int i = 0; i < length(refs); ++i) {
      const auto [found, is_new] = faults.try_emplace(refs[i].node->checks);
      if (is_new) found->second = add_fault(found->first);
      results[i].fault = found->second;
    }
    if (ops::StoreFaults of_stores = stores.take(); !of_stores.sites.empty()) {
      store_fault = length(results);
      results.push_back({std::move(of_stores.faults)});
      store_sites = std::move(of_stores.sites);
    }

    SmallVector<graph::Node*> nodes;
    for (const Output& result : results) {
      require<DeviceError>(&result.model.node->device == &device,
                           "compile: the function runs on {}, and gives an array on {}; move it outside", device.name(),
                           result.model.node->device.name());
      nodes.push_back(result.model.node.get());
    }
    graph::evaluate(nodes);
  }

  /// Takes the buffers out of the results, and numbers those that each replay brings.
  void find_outer(Tape& tape) {
    std::vector<int> last_launch(tape.slots.size(), -1);
    for (int launch = 0; launch < length(tape.entries); ++launch) {
      for (const runtime::BufferUse& use : tape.entries[launch].launch.buffers) last_launch[use.slot] = launch;
    }
    for (int slot = 0; slot < length(last_launch); ++slot) {
      const std::shared_ptr<Buffer>& constant = tape.slots[slot].constant;
      if (constant != nullptr && constant->is_shared()) shared_reads.push_back({constant, -1, last_launch[slot]});
    }
    std::vector<int> result_slots;
    for (const Output& result : results) {
      Buffer* buffer = result.model.node->buffer.get();
      result_slots.push_back(buffer != nullptr ? tape.slot_of(*buffer) : -1);
    }

    std::map<int, int> numbers;
    const auto number_of = [&](int slot) {
      const auto [found, is_new] = numbers.try_emplace(slot, length(numbers));
      if (is_new) outer_slots.push_back(slot);
      return found->second;
    };
    const std::set<int> given(result_slots.begin(), result_slots.end());
    std::map<int, int> shared_arguments;
    for (int i = 0; i < length(parameters); ++i) {
      int& slot = parameters[i].slot;
      if (slot < 0) continue;
      parameters[i].is_read_by_host = tape.read_by_host.contains(slot);
      if (parameters[i].is_shared) {
        shared_arguments.emplace(slot, i);
        shared_reads.push_back({nullptr, i, last_launch[slot]});
      }
      // Shared memory that is only written needs no buffer, which might take a copy.
      const bool is_needed =
          last_launch[slot] >= 0 || (!parameters[i].is_shared && (i < argument_count || given.contains(slot)));
      if (is_needed) {
        number_of(slot);
      } else {
        slot = -1;
      }
    }
    for (int i = 0; i < length(results); ++i) {
      Output& result = results[i];
      const int slot = result_slots[i];
      const std::shared_ptr<Buffer> constant = slot >= 0 ? tape.slots[slot].constant : nullptr;
      if (const auto found = shared_arguments.find(slot); found != shared_arguments.end()) {
        result.shared_argument = found->second;
      } else if (slot >= 0 && constant == nullptr) {
        result.outer = number_of(slot);
      }
      const graph::Node& node = *result.model.node;
      result.model = graph::stored(constant, node.offset, node.size, node.dtype, result.model.view, device);
    }
  }

  /// The result that is the new value of an argument, if it has the old one's dtype and layout.
  const Output* successor(int argument) const {
    const auto found = std::ranges::lower_bound(changed, argument);
    if (found == changed.end() || *found != argument) return nullptr;
    const Output& result = results[returned + (found - changed.begin())];
    const Parameter& old = parameters[argument];
    const bool is_alike = result.model.node->dtype == old.dtype && same_layout(result.model.view, old.view);
    return is_alike && result.shared_argument < 0 ? &result : nullptr;
  }

  std::shared_ptr<Buffer> buffer_for(const Array& x, int parameter, int own_copies) const {
    const Ref& given = x.impl();
    if (!given.view.is_dense()) return copy_for_trace(x);
    if (graph::storage_of(given).offset != 0) return copy_for_trace(x);
    if (!replay->writes(parameters[parameter].slot)) return given.node->buffer;
    // A `copy_to` may still fail after the launches.
    if (x.copies() > own_copies || !copies.empty() || successor(parameter) == nullptr) return copy_for_trace(x);
    graph::run_readers_before_update(given.node, *given.node);
    const bool is_free = given.node.use_count() == 1 && runtime::can_overwrite(given.node->buffer, device);
    return is_free ? given.node->buffer : copy_for_trace(x);
  }

  /// Finds the results that are views of shared arguments. Returns nothing if a launch must follow a `copy_to`.
  std::optional<std::map<int, Ref>> shared_views(const std::vector<Array>& arguments) const {
    std::map<int, Ref> views;
    for (int i = 0; i < destination_of(length(copies)); ++i) {
      if (results[i].shared_argument < 0) continue;
      std::optional<Ref> view = same_elements(results[i].model, arguments[results[i].shared_argument]);
      if (!view) return std::nullopt;
      views.emplace(i, *std::move(view));
    }
    for (int copy = 0; copy < length(copies); ++copy) {
      const auto found = views.find(destination_of(copy));
      const Buffer& written =
          *(found != views.end() ? found->second : results[destination_of(copy)].model).node->buffer;
      require(!written.is_read_only(), "copy_to: the destination is read-only memory; pass a writable one");
      for (const SharedRead& read : shared_reads) {
        const Buffer& memory =
            read.captured != nullptr ? *read.captured : *arguments[read.argument].impl().node->buffer;
        if (read.last_launch >= copies[copy] && memory.overlaps(written)) return std::nullopt;
      }
    }
    return views;
  }

  /// Makes every `copy_to`, or none if the values of one come from an index out of range.
  void make_copies(const std::vector<Array>& given) const {
    std::vector<graph::Write> writes;
    for (int copy = 0; copy < length(copies); ++copy) {
      writes.push_back({given[destination_of(copy)].impl(), given[destination_of(copy) + 1].impl()});
      writes.back().values.node->checks.require_passed();
    }
    const auto held = device.lock();
    const auto whole = interrupts::hold_off();
    // They go one by one, since their destinations may overlap.
    for (const graph::Write& write : writes) graph::write(write.place, write.values);
    device.submit();
  }

  /// Makes the launches, and returns all the results except the faults.
  std::vector<Array> run(const std::vector<Array>& arguments, int own_copies, std::span<const Scalar> numbers,
                         const std::map<int, Ref>& views) {
    const platform::DefaultFloatMode float_mode;
    const auto held = device.lock();
    runtime::Stream& stream = *runtime::current_stream(device);
    SmallVector<graph::Node*> nodes;
    graph::Checks inherited;
    for (int i = 0; i < length(arguments); ++i) {
      if (parameters[i].slot < 0) continue;
      nodes.push_back(arguments[i].impl().node.get());
      inherited.add(nodes.back()->checks);
    }
    graph::evaluate(nodes);

    // Whatever can fail comes before the first launch, since that may overwrite an argument.
    std::vector<std::shared_ptr<Buffer>> outer;
    SmallVector<int> overwritten;
    for (int i = 0; i < length(arguments); ++i) {
      if (parameters[i].slot < 0) continue;
      outer.push_back(buffer_for(arguments[i], i, own_copies));
      if (replay->writes(parameters[i].slot) && outer.back() == arguments[i].impl().node->buffer)
        overwritten.push_back(i);
    }
    outer.resize(outer_slots.size());
    for (int i = 0; i < length(outer); ++i) {
      if (outer[i] == nullptr) outer[i] = device.allocate(replay->bytes(outer_slots[i]), stream);
    }
    if (store_fault >= 0) {
      ops::make_room_for_errors(device);
      inherited.note_store();
    }
    const auto make = [&](const Output& result) {
      const graph::Node& node = *result.model.node;
      return graph::stored(result.outer >= 0 ? outer[result.outer] : node.buffer, node.offset, node.size, node.dtype,
                           result.model.view, device);
    };
    const auto whole = interrupts::hold_off(!overwritten.empty());
    replay->run(stream, outer, numbers);
    device.submit();
    // Another thread may have taken the old array since its memory was found free. It then sees the new value.
    for (const int i : overwritten) {
      const Ref fresh = make(*successor(i));
      const Ref& old = arguments[i].impl();
      old.node->become_stored(fresh.node->buffer, fresh.node->offset + fresh.view.offset - old.view.offset);
    }

    std::map<int, graph::Checks> checks{{-1, inherited}};
    std::vector<Array> given;
    for (int i = 0; i < destination_of(length(copies)); ++i) {
      const Output& result = results[i];
      if (result.shared_argument >= 0) {
        given.emplace_back(views.at(i));
        continue;
      }
      const auto [found, is_new] = checks.try_emplace(result.fault, inherited);
      if (is_new) found->second.add({"compile", make(results[result.fault])});
      Ref ref = make(result);
      ref.node->checks = found->second;
      given.emplace_back(std::move(ref));
    }
    if (store_fault >= 0) ops::defer_errors({make(results[store_fault]), store_sites});
    return given;
  }
};

std::string bridge::signature(const std::vector<Array>& arguments) {
  std::string key;
  append_key(key, &device_of(arguments), default_dtype());
  for (const Array& x : arguments) {
    const View view = view_in_trace(x);
    append_key(key, x.dtype(), x.ndim(), is_shared(x));
    for (int axis = 0; axis < view.rank(); ++axis)
      append_key(key, view.shape[axis], view.shape[axis] > 1 ? view.strides[axis] : 0);
  }
  return key;
}

Array bridge::as_input(const Array& x) {
  const Ref& ref = x.impl();
  if (x.size() == 0) return x;
  // Each replay takes over the checks of the values that it is given, so the trace must not keep these.
  ref.node->checks.require_passed();
  const auto held = ref.node->device.lock();
  const bool is_at_start = graph::storage_of(ref).offset == 0;
  const bool is_alone = x.copies() == 1 && ref.node.use_count() == 1 && ref.node->buffer.use_count() == 1;
  return is_at_start && is_alone && ref.view.is_dense() ? x : over_trace_buffer(copy_for_trace(x), x);
}

bridge::Trace::Trace(const ArrayFunction& function, const std::vector<Array>& arguments,
                     const std::vector<Array>& inputs)
    : state_(new State{device_of(arguments)}) {
  State& state = *state_;
  Tape tape(state.device);
  state.argument_count = length(arguments);
  std::vector<std::shared_ptr<Buffer>> copies;
  copies.reserve(arguments.size());
  for (const Array& x : arguments) {
    State::Parameter& parameter =
        state.parameters.emplace_back(State::Parameter{x.dtype(), view_in_trace(x), is_shared(x)});
    copies.push_back(x.size() > 0 ? copy_for_trace(x) : nullptr);
    if (copies.back() == nullptr) continue;
    if (parameter.is_shared) copies.back()->become_shared();
    tape.adopt(*copies.back());
    parameter.slot = tape.slot_of(*copies.back());
  }
  for (const Array& x : inputs) {
    const int slot = x.size() > 0 ? tape.add_input(*x.impl().node->buffer) : -1;
    state.parameters.push_back({x.dtype(), view_in_trace(x), false, slot});
  }
  {
    const Tape::Scope running(&tape);
    const graph::NumberLimits::Scope limited(state.number_limits);
    ops::TracedStores stores(state.device);
    ops::TracedCopies traced(tape);  // NOLINT(misc-const-correctness): `copy_to` adds to it
    std::vector<Array> own;
    std::vector<Array::Version> first_values;
    first_values.reserve(arguments.size());
    for (int i = 0; i < length(arguments); ++i)
      first_values.push_back(own.emplace_back(over_trace_buffer(std::move(copies[i]), arguments[i])).version());

    std::vector<Ref> refs;
    for (const Array& result : function(own)) refs.push_back(result.impl());
    state.returned = length(refs);
    require(own.size() == arguments.size() && std::ranges::count(own, 0, &Array::copies) == 0,
            "compile: the function has taken arguments away or added some; it may only assign to them");
    for (int i = 0; i < length(own); ++i) {
      // A kernel that stores in place keeps the node, so only the version tells.
      if (own[i].has_version(first_values[i])) continue;
      state.changed.push_back(i);
      refs.push_back(own[i].impl());
    }
    for (const ops::TracedCopies::Copy& copy : traced.copies) {
      state.copies.push_back(copy.launches);
      refs.push_back(copy.write.place);
      refs.push_back(copy.write.values);
    }
    state.finish(refs, stores);
  }
  const auto held = state.device.lock();
  state.find_outer(tape);
  state.numbers_read = tape.numbers_read;
  state.replay.emplace(std::move(tape), state.outer_slots);
}

const std::vector<int>& bridge::Trace::updated() const { return state_->changed; }

const std::set<int>& bridge::Trace::numbers_read() const { return state_->numbers_read; }

bool bridge::Trace::uses_input(int input) const {
  return state_->parameters.at(state_->argument_count + input).slot >= 0;
}

bool bridge::Trace::has_read_input(int input) const {
  return state_->parameters.at(state_->argument_count + input).is_read_by_host;
}

bool bridge::Trace::accepts(const std::vector<Array>& arguments) const {
  return std::ranges::equal(arguments, state_->parameters, [&](const Array& x, const State::Parameter& traced) {
    return x.dtype() == traced.dtype && &x.impl().node->device == &state_->device && is_shared(x) == traced.is_shared &&
           same_layout(view_in_trace(x), traced.view);
  });
}

bool bridge::Trace::accepts_numbers(std::span<const Scalar> numbers) const {
  return state_->number_limits.allow(numbers);
}

std::optional<std::vector<Array>> bridge::Trace::replay(std::vector<Array>& arguments, int own_copies,
                                                        std::span<const Scalar> numbers) const {
  State& state = *state_;
  const std::optional<std::map<int, Ref>> views = state.shared_views(arguments);
  if (!views) return std::nullopt;
  if (!state.copies.empty()) {
    // A `copy_to` raises the errors of earlier stores. Those of the function's own wait for the next read.
    uint64_t storers = 0;
    for (const Array& x : arguments) storers |= x.impl().node->checks.storers();
    state.device.raise_deferred_errors(storers);
  }
  std::vector<Array> results = state.run(arguments, own_copies, numbers, *views);
  if (!state.copies.empty()) state.make_copies(results);
  for (int i = 0; i < length(state.changed); ++i) arguments[state.changed[i]] = std::move(results[state.returned + i]);
  results.erase(results.begin() + state.returned, results.end());
  return results;
}

bool bridge::Trace::is_running() { return runtime::is_tracing(); }

void bridge::outside_trace(const std::function<void()>& work) {
  const Tape::Scope paused(nullptr);
  work();
}

bool bridge::predates_trace(const Array& x) {
  return runtime::is_tracing() && x.impl().node->tape != Tape::current_serial();
}

}  // namespace isobit

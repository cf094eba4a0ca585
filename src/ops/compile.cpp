#include "isobit/compile.h"

#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/interrupts.h"
#include "base/platform.h"
#include "graph/evaluate.h"
#include "isobit/sharing.h"
#include "kernels/key.h"
#include "ops/arguments.h"
#include "runtime/options.h"
#include "runtime/replay.h"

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

/// The elements that such a view spans, in a fresh buffer.
std::shared_ptr<Buffer> copy_for_trace(const Array& x) {
  Ref elements = x.impl();
  if (elements.view.is_dense()) elements.view = {{view_in_trace(x).last_position() + 1}, {1}, elements.view.offset};
  return graph::storage_of(graph::row_major_copy(std::move(elements))).buffer;
}

runtime::Device& device_of(const std::vector<Array>& arguments) {
  for (const Array& x : arguments) {
    require<DeviceError>(x.device() == arguments[0].device(),
                         "compile: the arguments are on {} and {}; move one with to_device",
                         arguments[0].device().name(), x.device().name());
  }
  return (arguments.empty() ? default_device() : arguments[0].device()).impl();
}

/// Keeps the failed stores of a trace apart from the device's others.
class OwnDoubts {
 public:
  explicit OwnDoubts(runtime::Device& device) : device_(device), outer_(exchange(nullptr)) {}
  ~OwnDoubts() { exchange(std::move(outer_)); }
  OwnDoubts(const OwnDoubts&) = delete;
  OwnDoubts& operator=(const OwnDoubts&) = delete;

  graph::Checks take() { return graph::doubted_checks(exchange(nullptr).get()); }

 private:
  std::unique_ptr<runtime::Doubts> exchange(std::unique_ptr<runtime::Doubts> doubts) {
    const auto held = device_.lock();
    return std::exchange(device_.doubts, std::move(doubts));
  }

  runtime::Device& device_;
  std::unique_ptr<runtime::Doubts> outer_;
};

}  // namespace

struct detail::Trace::State {
  /// An array that a replay gives.
  struct Result {
    /// Its node has a buffer only if that is a constant, and not the outer one of this number.
    Ref model;
    int outer = -1;
    /// The result that is the first fault of its checks.
    int fault = -1;
  };

  runtime::Device& device;
  /// Those of the arguments that have elements, and then those of the results.
  std::vector<int> outer_slots{};
  /// What the function returns, then the new values of `changed`, and then the faults.
  std::vector<Result> results{};
  int returned = 0;
  std::vector<int> changed{};
  int store_fault = -1;
  /// The first of all the faults, if a replay waits for it. There are then no others.
  int urgent_fault = -1;
  std::optional<runtime::Replay> replay{};

  /// Adds the faults, and evaluates everything.
  void finish(const std::vector<Ref>& refs, const graph::Checks& of_stores, bool checks_first) {
    const auto add_fault = [&](const graph::Checks& checks) {
      if (checks.empty()) return -1;
      Ref fault = checks.first_fault();
      results.push_back({std::move(fault)});
      return length(results) - 1;
    };
    for (const Ref& ref : refs) results.push_back({ref});
    if (checks_first) {
      graph::Checks all = of_stores;
      all.add(graph::checks_of(refs));
      urgent_fault = add_fault(all);
    } else {
      std::map<graph::Checks, int> faults;
      for (int i = 0; i < length(refs); ++i) {
        const auto [found, is_new] = faults.try_emplace(refs[i].node->checks);
        if (is_new) found->second = add_fault(found->first);
        results[i].fault = found->second;
      }
      store_fault = add_fault(of_stores);
    }

    SmallVector<graph::Node*> nodes;
    for (const Result& result : results) {
      require<DeviceError>(&result.model.node->device == &device,
                           "compile: the function runs on {}, and gives an array on {}; move it outside", device.name(),
                           result.model.node->device.name());
      nodes.push_back(result.model.node.get());
    }
    graph::evaluate(nodes);
  }

  void find_outer(Tape& tape) {
    std::map<int, int> numbers;
    for (const int slot : outer_slots) numbers.emplace(slot, length(numbers));
    for (Result& result : results) {
      const graph::Node& node = *result.model.node;
      std::shared_ptr<Buffer> buffer = node.buffer;
      if (buffer != nullptr && tape.owns(*buffer)) {
        const int slot = tape.slot_of(*std::exchange(buffer, nullptr));
        result.outer = numbers.try_emplace(slot, length(numbers)).first->second;
        if (result.outer == length(outer_slots)) outer_slots.push_back(slot);
      }
      result.model = graph::stored(buffer, node.offset, node.size, node.dtype, result.model.view, device);
    }
  }

  /// Whether the destination's whole buffer is laid out as the result's is.
  bool fits(const Result& result, const Array& destination) const {
    const Ref& place = destination.impl();
    const Ref& model = result.model;
    const int64_t bytes = destination.size() * itemsize(destination.dtype());
    return is_shared(destination) && !place.node->buffer->is_read_only() && &place.node->device == &device &&
           place.node->buffer->bytes() == bytes && replay->bytes(outer_slots[result.outer]) == bytes &&
           place.node->dtype == model.node->dtype && place.view.shape == model.view.shape && place.view.is_dense() &&
           !place.view.is_broadcast() && layout::same_steps(place.view.shape, place.view.strides, model.view.strides);
  }

  std::shared_ptr<Buffer> buffer_for(const Array& x, int outer, int own_copies) const {
    const Ref& given = x.impl();
    if (!given.view.is_dense()) return copy_for_trace(x);
    if (graph::storage_of(given).offset != 0) return copy_for_trace(x);
    if (!replay->writes(outer_slots[outer])) return given.node->buffer;
    if (x.copies() > own_copies) return copy_for_trace(x);
    graph::run_readers_before_update(given.node, *given.node);
    const bool is_free = given.node.use_count() == 1 && runtime::can_overwrite(given.node->buffer, device);
    return is_free ? given.node->buffer : copy_for_trace(x);
  }
};

std::string detail::signature(const std::vector<Array>& arguments) {
  std::string key;
  kernels::append_bytes(key, &device_of(arguments));
  for (const Array& x : arguments) {
    const View view = view_in_trace(x);
    kernels::append_bytes(key, x.dtype(), x.ndim());
    for (int axis = 0; axis < view.rank(); ++axis)
      kernels::append_bytes(key, view.shape[axis], view.shape[axis] > 1 ? view.strides[axis] : 0);
  }
  return key;
}

detail::Trace::Trace(const ArrayFunction& function, const std::vector<Array>& arguments, bool checks_first)
    : state_(new State{device_of(arguments)}) {
  State& state = *state_;
  Tape tape(state.device);
  tape.keeps_checks_apart = checks_first;
  std::vector<std::shared_ptr<Buffer>> copies;
  copies.reserve(arguments.size());
  for (const Array& x : arguments) copies.push_back(x.size() > 0 ? copy_for_trace(x) : nullptr);
  {
    const Tape::Scope running(&tape);
    OwnDoubts doubts(state.device);
    std::vector<Array> own;
    std::vector<std::weak_ptr<graph::Node>> first_values;
    for (int i = 0; i < length(arguments); ++i) {
      const View view = view_in_trace(arguments[i]);
      if (copies[i] != nullptr) {
        tape.adopt(*copies[i]);
        state.outer_slots.push_back(tape.slot_of(*copies[i]));
      }
      const int64_t size = view.size() > 0 ? view.last_position() + 1 : 0;
      own.emplace_back(graph::stored(std::move(copies[i]), 0, size, arguments[i].dtype(), view, state.device));
      first_values.push_back(own[i].impl().node);
    }

    std::vector<Ref> refs;
    for (const Array& result : function(own)) refs.push_back(result.impl());
    state.returned = length(refs);
    require(own.size() == arguments.size() && std::ranges::count(own, 0, &Array::copies) == 0,
            "compile: the function has taken arguments away or added some; it may only assign to them");
    for (int i = 0; i < length(own); ++i) {
      if (own[i].impl().node == first_values[i].lock() && own[i].impl().view == view_in_trace(arguments[i])) continue;
      state.changed.push_back(i);
      refs.push_back(own[i].impl());
    }
    state.finish(refs, doubts.take(), checks_first);
  }
  const auto held = state.device.lock();
  state.find_outer(tape);
  const int urgent = state.urgent_fault >= 0 ? state.results[state.urgent_fault].outer : -1;
  state.replay.emplace(std::move(tape), state.outer_slots, urgent >= 0 ? state.outer_slots[urgent] : -1);
}

std::vector<Array> detail::Trace::replay(std::vector<Array>& arguments, int own_copies) const {
  return run(arguments, own_copies, {});
}

void detail::Trace::replay_into(std::vector<Array>& arguments, const std::vector<Array>& destinations) const {
  require(length(destinations) == state_->returned, "compile: {} results cannot go to {} places", state_->returned,
          destinations.size());
  const std::vector<Array> results = run(arguments, 1, destinations);
  const interrupts::Heeding nothing(0);
  state_->device.settle_doubts();
  std::vector<std::pair<Array, Operand>> copies;
  for (int i = 0; i < length(results); ++i) {
    const Ref& result = results[i].impl();
    result.node->checks.require_passed();
    if (result.node->buffer != destinations[i].impl().node->buffer) copies.emplace_back(destinations[i], results[i]);
  }
  copy_each(copies);
}

std::vector<Array> detail::Trace::run(std::vector<Array>& arguments, int own_copies,
                                      const std::vector<Array>& destinations) const {
  const State& state = *state_;
  const platform::DefaultFloatMode float_mode;
  const auto held = state.device.lock();
  runtime::Stream& stream = *runtime::current_stream(state.device);
  SmallVector<graph::Node*> nodes;
  graph::Checks inherited;
  for (const Array& x : arguments) {
    nodes.push_back(x.impl().node.get());
    inherited.add(nodes.back()->checks);
  }
  graph::evaluate(nodes);

  // Whatever can fail comes before the first launch, since that may overwrite an argument.
  std::vector<std::shared_ptr<Buffer>> outer;
  bool overwrites = !destinations.empty();
  for (const Array& x : arguments) {
    if (x.size() == 0) continue;
    const bool is_written = state.replay->writes(state.outer_slots[outer.size()]);
    outer.push_back(state.buffer_for(x, length(outer), own_copies));
    overwrites = overwrites || (is_written && outer.back() == x.impl().node->buffer);
  }
  outer.resize(state.outer_slots.size());
  for (int i = 0; i < length(destinations); ++i) {
    const State::Result& result = state.results[i];
    if (result.outer >= 0 && outer[result.outer] == nullptr && state.fits(result, destinations[i]))
      outer[result.outer] = destinations[i].impl().node->buffer;
  }
  for (int i = 0; i < length(outer); ++i) {
    if (outer[i] == nullptr) outer[i] = state.device.allocate(state.replay->bytes(state.outer_slots[i]), stream);
  }
  if (state.store_fault >= 0) graph::make_room_for_a_report(state.device);
  const auto make = [&](const State::Result& result) {
    const graph::Node& node = *result.model.node;
    return graph::stored(result.outer >= 0 ? outer[result.outer] : node.buffer, node.offset, node.size, node.dtype,
                         result.model.view, state.device);
  };
  const auto whole = interrupts::hold_off(overwrites);
  state_->replay->run(stream, outer, [&] {
    if (state.urgent_fault >= 0) graph::Checks("compile", make(state.results[state.urgent_fault])).require_passed();
  });
  state.device.submit();

  std::map<int, graph::Checks> checks{{-1, inherited}};
  std::vector<Array> results;
  for (int i = 0; i < state.returned + length(state.changed); ++i) {
    const State::Result& result = state.results[i];
    const auto [found, is_new] = checks.try_emplace(result.fault, inherited);
    if (is_new) found->second.add({"compile", make(state.results[result.fault])});
    Ref ref = make(result);
    ref.node->checks = found->second;
    if (i < state.returned) {
      results.emplace_back(std::move(ref));
    } else {
      arguments[state.changed[i - state.returned]] = Array(std::move(ref));
    }
  }
  if (state.store_fault >= 0)
    graph::report_at_next_wait({"compile", make(state.results[state.store_fault])}, state.device);
  return results;
}

bool detail::is_tracing() { return Tape::current_serial() != 0; }

bool detail::predates_trace(const Array& x) { return is_tracing() && x.impl().node->tape != Tape::current_serial(); }

ArrayFunction compile(ArrayFunction function) {
  struct Traces {
    std::mutex mutex;
    std::map<std::string, detail::Trace> by_signature;
    std::deque<std::string> oldest_first;
  };
  // Each keeps its temporaries, so arguments of ever new shapes must not pile them up.
  constexpr std::size_t most_traces = 64;
  return [function = std::move(function), traces = std::make_shared<Traces>()](std::vector<Array>& arguments) {
    if (detail::is_tracing()) return function(arguments);
    const std::string key = detail::signature(arguments);
    std::unique_lock lock(traces->mutex);
    const auto [found, is_new] = traces->by_signature.try_emplace(key, function, arguments);
    const detail::Trace trace = found->second;
    if (is_new) traces->oldest_first.push_back(key);
    if (traces->oldest_first.size() > most_traces) {
      traces->by_signature.erase(traces->oldest_first.front());
      traces->oldest_first.pop_front();
    }
    lock.unlock();
    return trace.replay(arguments, 1);
  };
}

}  // namespace isobit

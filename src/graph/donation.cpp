#include <algorithm>

#include "graph/evaluate.h"
#include "graph/fusion.h"
#include "graph/pinning.h"

namespace isobit::graph {
namespace {

using fusion::Port;
using fusion::Problem;

/// A small result must not keep a large buffer alive.
bool is_large_enough(const Node& heir, const runtime::Buffer& buffer) {
  constexpr int64_t most_wasted_bytes = 16384;
  return buffer.bytes() - heir.bytes() <= most_wasted_bytes &&
         (buffer.bytes() < least_watched_bytes || heir.bytes() > buffer.bytes() / summary_share);
}

/// The one way in which the problem reaches a buffer, or null if there are several.
const Port* only_port(const Problem& problem, int buffer) {
  const auto first = std::ranges::find(problem.ports, buffer, &Port::buffer);
  const bool is_only = std::ranges::count(problem.ports, buffer, &Port::buffer) == 1;
  return is_only ? &*first : nullptr;
}

/// A dry tape's temporaries share memory by their lifetimes, and its results must have buffers of their own.
bool may_inherit(const Node& heir, runtime::Buffer& buffer) {
  runtime::Tape* const dry = runtime::Tape::dry_on(heir.device);
  return !heir.destination && (dry == nullptr || dry->slot_of(buffer) == heir.replaced_slot);
}

bool is_free(const Step::Input& input, const runtime::Stream& stream) {
  const auto& buffer = input.node->buffer;
  return input.is_last_use && runtime::can_overwrite(buffer, stream.device()) && !buffer->is_busy_elsewhere(stream);
}

}  // namespace

SmallVector<Donation> find_donations(const Step& step) {
  SmallVector<Donation> donations;
  if (fusion::reduces(step.problem.terms)) return donations;
  for (int input = 0; input < length(step.inputs); ++input) {
    const Node& donor = *step.inputs[input].node;
    if (!is_free(step.inputs[input], *step.outputs[0]->stream)) continue;
    const Port* read = only_port(step.problem, input);
    // A gather, or a load with borders, may read what another thread writes.
    if (read == nullptr || read->offsets.unit != 0 || read->extent != 0) continue;
    for (int output = 0; output < length(step.outputs); ++output) {
      const Node& heir = *step.outputs[output];
      const Port* written = only_port(step.problem, length(step.inputs) + output);
      // With equal strides, each thread writes just the elements that it has read.
      if (may_inherit(heir, *donor.buffer) && itemsize(heir.dtype) == itemsize(donor.dtype) &&
          read->strides == written->strides && is_large_enough(heir, *donor.buffer) &&
          std::ranges::find(donations, output, &Donation::output) == donations.end()) {
        donations.push_back({input, output, read->offset});
        break;
      }
    }
  }
  return donations;
}

bool can_take_over(Node& call, int operand) {
  const Ref& old = call.operands[operand];
  // A constant is as quick to make again, and then an interrupt can stop the call.
  if (old.node->kind == Node::Kind::constant || !is_whole(old) || is_held(old.node)) return false;
  evaluate(old);
  if (old.node.use_count() > 1) run_readers_before_call(*old.node, call);
  return old.node.use_count() == 1 && old.node->offset == 0 && runtime::can_overwrite(old.node->buffer, call.device);
}

}  // namespace isobit::graph

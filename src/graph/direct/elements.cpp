#include <algorithm>

#include "base/platform.h"
#include "graph/direct/words.h"
#include "graph/evaluate.h"
#include "graph/record.h"
#include "math/formulas.h"
#include "runtime/profiler.h"

namespace isobit::graph {
namespace {

Ref element_constant(uint64_t word, DType dtype, runtime::Device& device, Checks checks) {
  Ref element = constant({}, dtype, {word & low_bits(bit_width(dtype))}, device);
  element.node->checks = std::move(checks);
  return element;
}

/// Evaluates the pending ops that read the node, if they are all tiny.
void run_tiny_readers(Node& node) {
  const Nodes readers = node.readers.pending();
  SmallVector<Node*> pending;
  for (const std::shared_ptr<Node>& reader : readers) {
    // A tape must see the launches of its own nodes, and a write is launched by whoever began it.
    if (reader->tape != 0 || reader->destination != nullptr) return;
    pending.push_back(reader.get());
  }
  evaluate_directly(pending, Keep::reused);
}

}  // namespace

std::optional<Ref> known_element(const Ref& x) {
  const Node& node = *x.node;
  if (x.view.rank() > 0 || is_complex(node.dtype) || node.needs_shared || !computes_directly(node.device))
    return std::nullopt;
  auto held = node.device.try_lock();
  if (!held || node.is_op() || node.value.varying >= 0) return std::nullopt;
  uint64_t word = 0;
  load_words(node, TinyPositions(x.view), 0, &word);
  held.unlock();
  return element_constant(word, node.dtype, node.device, node.checks);
}

std::optional<Ref> folded(const math::ElementwiseOp& op, std::span<const Ref> operands, DType dtype) {
  runtime::Device& device = operands[0].node->device;
  if (operands[0].view.rank() > 0 || is_complex(dtype) || !computes_directly(device)) return std::nullopt;
  math::OperandDtypes dtypes;
  {
    const auto held = device.try_lock();
    for (const Ref& operand : operands) {
      if (!held || operand.node->kind != Node::Kind::constant || operand.node->value.varying >= 0) return std::nullopt;
      dtypes.push_back(operand.node->dtype);
    }
  }
  const platform::DefaultFloatMode float_mode;
  ir::Formula* const formula = math::formula_of(op, dtypes, dtype);
  if (formula == nullptr) return std::nullopt;
  formula->set_lanes(1);
  for (int i = 0; i < length(operands); ++i) *formula->input(i) = extend(operands[i].node->value.bits, dtypes[i]);
  formula->run();
  const uint64_t word = *formula->output(0);
  return element_constant(word, dtype, device, checks_of(operands));
}

bool store_directly(const Ref& x, const layout::View& place, const Ref& values) {
  Node& node = *x.node;
  const auto held = node.device.try_lock();
  if (!held || node.kind != Node::Kind::stored || !runtime::can_overwrite(node.buffer, node.device)) return false;
  // The values often read the node, and let go of it once they are stored.
  if (values.node->is_op() && !evaluate_directly(std::array{values.node.get()}, Keep::reused)) return false;
  if (x.node.use_count() > 1) run_tiny_readers(node);
  if (x.node.use_count() > 1) return false;
  Checks checks = node.checks;
  checks.add(values.node->checks);

  const TinyPositions from(values.view);
  const TinyPositions to({place.shape, place.strides, node.offset + place.offset});
  for (int part = 0; part < part_count(node.dtype); ++part) {
    std::array<uint64_t, most_tiny_elements> words;
    load_words(*values.node, from, part, words.data());
    store_words(*node.buffer, node.dtype, to, part, words.data());
  }
  node.checks = std::move(checks);
  node.is_picked = false;
  ++runtime::counters.launches;
  return true;
}

}  // namespace isobit::graph

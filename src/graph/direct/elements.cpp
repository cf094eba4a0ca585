#include <algorithm>

#include "base/platform.h"
#include "graph/direct/words.h"
#include "math/formulas.h"
#include "runtime/profiler.h"

namespace isobit::graph {
namespace {

std::shared_ptr<Node> element_constant(uint64_t word, DType dtype, runtime::Device& device) {
  auto node = std::make_shared<Node>(Node::Kind::constant, dtype, 1, device);
  node->stream = runtime::current_stream(device);
  node->value.bits = word & low_bits(bit_width(dtype));
  return node;
}

std::optional<uint64_t> known_word(const Node& node, int64_t position,
                                   const std::unique_lock<std::recursive_mutex>& held) {
  if (!held || node.is_op() || node.value.varying >= 0 || is_complex(node.dtype) || node.needs_shared ||
      !computes_directly(node.device)) {
    return std::nullopt;
  }
  uint64_t word = 0;
  load_words(node, TinyPositions(position), 0, &word);
  return word;
}

bool is_fixed_constant(const Node& node) { return node.kind == Node::Kind::constant && node.value.varying < 0; }

bool is_overwritable(const Node& node) {
  return node.kind == Node::Kind::stored && runtime::can_overwrite(node.buffer, node.device);
}

void note_overwritten(Node& node) {
  node.is_picked = false;
  ++runtime::counters.launches;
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

std::shared_ptr<Node> known_element(const Node& node, int64_t position) {
  const std::optional<uint64_t> word = known_word(node, position, node.device.try_lock());
  if (!word) return nullptr;
  std::shared_ptr<Node> element = element_constant(*word, node.dtype, node.device);
  element->checks = node.checks;
  element->is_picked = true;
  return element;
}

std::optional<uint64_t> readable_element(const Node& node, int64_t position) {
  const auto held = node.device.try_lock();
  if (!held || node.device.deferred_errors != nullptr || !node.checks.empty()) return std::nullopt;
  return known_word(node, position, held);
}

std::shared_ptr<Node> folded(const math::ElementwiseOp& op, std::span<const Node* const> operands, DType dtype) {
  runtime::Device& device = operands[0]->device;
  if (is_complex(dtype) || !computes_directly(device)) return nullptr;
  math::OperandDtypes dtypes;
  {
    const auto held = device.try_lock();
    for (const Node* operand : operands) {
      if (!held || !is_fixed_constant(*operand)) return nullptr;
      dtypes.push_back(operand->dtype);
    }
  }
  const platform::DefaultFloatMode float_mode;
  ir::Formula* const formula = math::formula_of(op, dtypes, dtype);
  if (formula == nullptr) return nullptr;
  formula->set_lanes(1);
  for (int i = 0; i < length(operands); ++i) *formula->input(i) = extend(operands[i]->value.bits, dtypes[i]);
  formula->run();
  std::shared_ptr<Node> result = element_constant(*formula->output(0), dtype, device);
  for (const Node* operand : operands) result->checks.add(operand->checks);
  return result;
}

bool store_element(const std::shared_ptr<Node>& node, int64_t position, std::variant<uint64_t, const Node*> value) {
  const auto held = node->device.try_lock();
  if (!held || node.use_count() > 1 || !is_overwritable(*node)) return false;
  if (const auto* constant = std::get_if<const Node*>(&value)) {
    if (!is_fixed_constant(**constant) || !(*constant)->checks.empty()) return false;
    node->checks.add((*constant)->checks);
    value = uint64_t{(*constant)->value.bits};
  }
  store_words(*node->buffer, node->dtype, TinyPositions(node->offset + position), 0, &std::get<uint64_t>(value));
  note_overwritten(*node);
  return true;
}

bool store_directly(const Ref& x, const layout::View& place, const Ref& values) {
  Node& node = *x.node;
  const auto held = node.device.try_lock();
  if (!held || !is_overwritable(node)) return false;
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
  note_overwritten(node);
  return true;
}

}  // namespace isobit::graph

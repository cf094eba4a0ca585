#include "graph/routines.h"

#include "base/check.h"
#include "base/platform.h"
#include "base/threads.h"
#include "graph/evaluate.h"
#include "graph/pinning.h"
#include "graph/record.h"
#include "graph/subgraph.h"
#include "runtime/options.h"

namespace isobit::graph {
namespace {

struct GroupTooLarge : std::exception {
  explicit GroupTooLarge(int most) : limit(most) {}
  int limit;
};

/// Whether nothing else could see an update's first operand change. If so, that operand is stored.
bool can_take_over(Node& update) {
  const Ref& old = update.operands[0];
  if (!old.view.is_row_major() || old.view.size() != old.node->size || is_held(old.node)) return false;
  evaluate(old);
  run_readers_before_routine(*old.node, update);
  return old.node.use_count() == 1 && runtime::can_overwrite(old.node->buffer, update.device);
}

void run(Node& node) {
  const OptionsScope on_its_stream({.stream = isobit::Stream(node.stream)});
  const bool is_shared = node.routine->updates && !can_take_over(node);
  const bool runs_apart = is_shared && node.routine->run_apart;
  std::vector<Ref> operands = node.operands;
  if (is_shared && !runs_apart) {
    operands[0] = row_major_copy(operands[0]);
    evaluate(operands[0]);
  }
  const Ref result = with_runner(node.device, [&](const Runner& runner) {
    return (runs_apart ? node.routine->run_apart : node.routine->run)(runner, operands);
  });
  node.become_stored(result.node->buffer, result.node->offset + result.view.offset);
}

}  // namespace

Ref Runner::fresh(const Shape& shape, DType dtype) const {
  const int64_t size = layout::element_count(shape);
  return stored(device_.allocate(size * itemsize(dtype), *runtime::current_stream(device_)), 0, size, dtype,
                layout::View::row_major(shape), device_);
}

Ref Runner::packed(const Ref& x) {
  Ref dense = x.view.is_row_major() && x.view.offset == 0 ? x : row_major_copy(x);
  // A copy of an array that is still held gets a buffer of its own.
  if (storage_of(dense).offset == 0) return dense;
  Ref copy = row_major_copy(dense);
  evaluate(copy);
  return copy;
}

Runner::Ready Runner::prepare(fusion::Job job) const {
  runtime::Runnable kernel = device_.prepare(job.key, job.build, job.work);
  if (kernel.max_group_size() < kernel.group_size()) throw GroupTooLarge(kernel.max_group_size());
  return {std::move(job), std::move(kernel)};
}

void Runner::launch(const Ready& ready, std::initializer_list<Ref> reads, std::initializer_list<Ref> writes) const {
  SmallVector<runtime::BufferUse> uses;
  for (const bool is_written : {false, true}) {
    for (const Ref& ref : is_written ? writes : reads) {
      if (ref.node == nullptr) continue;
      const int64_t touched = std::min(ref.view.size(), ready.job.most_touched);
      uses.push_back({ref.node->buffer.get(), is_written, touched * itemsize(ref.node->dtype)});
    }
  }
  ready.kernel.launch(*runtime::current_stream(device_), ready.job.groups, uses, ready.job.words);
}

Ref with_runner(runtime::Device& device, const std::function<Ref(const Runner&)>& work) {
  require_stack();
  const auto held = device.lock();
  const platform::DefaultFloatMode float_mode;
  for (Target target = device.target();;) {
    try {
      return work(Runner(device, target));
    } catch (const GroupTooLarge& error) {
      target = device.with_smaller_groups(error.limit);
    }
  }
}

void write(std::span<const Write> writes) {
  std::vector<Ref> copies;
  SmallVector<Node*> nodes;
  for (const auto& [place, values] : writes) {
    if (place.view.size() == 0) continue;
    nodes.push_back(copies.emplace_back(row_major_copy(values)).node.get());
    nodes.back()->destination = std::make_unique<Ref>(place);
  }
  evaluate(nodes);
}

void run_routines(std::span<Node* const> targets) {
  const Evaluating undisturbed;
  // One may evaluate others on its way, so the graph is looked at afresh each time. That of one target is small.
  for (Node* target : targets) {
    while (target->needs_routines) {
      const Subgraph graph(std::array{target});
      const auto* const first = std::ranges::find(graph.nodes(), Node::Kind::routine, &Node::kind);
      if (first != graph.nodes().end()) {
        run(**first);
      } else {
        for (Node* node : graph.nodes()) node->needs_routines = false;
      }
    }
  }
}

}  // namespace isobit::graph

#include "ops/array/traced_copies.h"

#include <utility>

#include "base/check.h"
#include "graph/evaluate.h"
#include "graph/record.h"

namespace isobit::ops {
namespace {

thread_local TracedCopies* running_copies = nullptr;

}  // namespace

TracedCopies::TracedCopies(const runtime::Tape& tape) : tape_(tape) { running_copies = this; }

TracedCopies::~TracedCopies() { running_copies = nullptr; }

TracedCopies* TracedCopies::running() { return runtime::Tape::current_serial() != 0 ? running_copies : nullptr; }

void TracedCopies::require_own_device(const graph::Node& node) const {
  require<TypeError>(&node.device == &tape_.device,
                     "compile: the function runs on {}, and uses shared memory on {}, which a replay would not; do "
                     "that outside it",
                     tape_.device.name(), node.device.name());
}

void TracedCopies::note_reader(const Array& x) {
  require_own_device(*x.impl().node);
  readers_.push_back(x.version());
}

void TracedCopies::add(std::span<const graph::Write> writes) {
  // What the function has read so far is launched now, so that any later launch on shared memory is a later read.
  std::vector<graph::Ref> due;
  for (const Array::Version& reader : std::exchange(readers_, {})) {
    if (const auto ref = std::static_pointer_cast<const graph::Ref>(reader.lock())) due.push_back(*ref);
  }
  const int first = length(copies);
  for (const auto& [place, values] : writes) {
    if (place.view.size() == 0) continue;
    require_own_device(*place.node);
    due.push_back(values.node->needs_shared ? graph::row_major_copy(values) : values);
    copies.push_back({{place, due.back()}, 0});
  }
  SmallVector<graph::Node*> nodes;
  for (const graph::Ref& ref : due) nodes.push_back(ref.node.get());
  graph::evaluate(nodes);
  for (Copy& copy : std::span(copies).subspan(first)) copy.launches = length(tape_.entries);
}

}  // namespace isobit::ops

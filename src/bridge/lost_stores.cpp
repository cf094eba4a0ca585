#include "bridge/lost_stores.h"

#include <algorithm>

#include "base/check.h"
#include "graph/record.h"
#include "isobit/sharing.h"
#include "lang/call/recording.h"

namespace isobit {

bool bridge::is_view(const Array& x) {
  if (x.size() == 0) return false;
  if (is_shared(x) || x.origin() == Array::Origin::reinterpreted) return true;
  if (x.origin() == Array::Origin::snapshot || x.copies() > 1) return false;
  const std::shared_ptr<graph::Node>& node = x.impl().node;
  const auto held = node->device.lock();
  return node->is_picked || graph::other_holders(node) > 0;
}

std::vector<bridge::StoredArgument> bridge::stored_arguments(const lang::Recording& recording) {
  const lang::Program& program = recording.program;
  std::vector<StoredArgument> stored;
  for (int number = 0; number < length(program.arrays); ++number) {
    const lang::ArrayInfo& info = program.arrays[number];
    if (!info.is_written || info.argument < 0) continue;
    stored.push_back({info.argument, info.name, std::ranges::count(program.results, number, &lang::Output::array) > 0});
  }
  return stored;
}

void bridge::refuse_lost_store(std::string_view function, std::string_view argument, const Array& view) {
  require<TypeError>(!is_shared(view),
                     "{}: stores to {}, a temporary over shared memory, which only copy_to writes; name the array, "
                     "pass that, and then copy_to(memory, array)",
                     function, argument);
  fail<TypeError>(
      "{}: stores to {}, a temporary slice or view, and the array that it came from would not change; name the slice, "
      "pass that, and store it back, or pass the whole array",
      function, argument);
}

void detail::require_visible_stores(const lang::Recording& recording, std::span<const Array* const> temporaries) {
  if (std::ranges::all_of(temporaries, [](const Array* x) { return x == nullptr; })) return;
  for (const bridge::StoredArgument& stored : bridge::stored_arguments(recording)) {
    const Array* x = temporaries[stored.position];
    if (x != nullptr && !stored.is_returned && bridge::is_view(*x))
      bridge::refuse_lost_store(recording.program.name, stored.name, *x);
  }
}

}  // namespace isobit

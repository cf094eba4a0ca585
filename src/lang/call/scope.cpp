#include "lang/call/scope.h"

namespace isobit::ops {

Scope Scope::expanded(const lang::Phase& phase) const {
  const Recording& inner = recording.expanded(phase);
  Scope scope{inner, {inner.program, call.host, call.views}};
  scope.call.views.resize(inner.program.arrays.size());
  return scope;
}

void Scope::enter(lang::Id loop, std::span<const int64_t> indices) {
  for (int axis = 0; axis < length(indices); ++axis)
    call.host.set(loop + 1 + axis, {static_cast<uint64_t>(indices[axis])});
  recording.host_code.run(call.host);
  call.ranges = find_ranges(call);
}

}  // namespace isobit::ops

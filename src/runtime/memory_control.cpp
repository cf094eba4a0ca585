#include "base/check.h"
#include "isobit/memory.h"
#include "runtime/registry.h"

namespace isobit {

void set_memory_limit(std::optional<int64_t> limit, std::optional<Device> device) {
  require(limit.value_or(0) >= 0,
          "set_memory_limit: the limit is {} bytes, but must not be negative; give none to lift it", limit.value_or(0));
  runtime::Device& owner = (device ? *device : default_device()).impl();
  owner.require_usable();
  owner.pool().set_limit(limit.value_or(INT64_MAX));
}

int64_t release_memory() {
  int64_t bytes = 0;
  for (runtime::Device* device : runtime::opened_devices()) {
    device->drop_temporaries();
    device->pool().return_all_loans();
    bytes += device->pool().release_idle();
  }
  return bytes;
}

}  // namespace isobit

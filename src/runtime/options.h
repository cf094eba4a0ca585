#pragma once

#include <memory>

#include "isobit/device.h"

namespace isobit::runtime {

/// The calling thread's options. An unset field means the default.
const Options& current_options();

/// The stream for work that the calling thread records on `device`.
const std::shared_ptr<Stream>& current_stream(const Device& device);

}  // namespace isobit::runtime

#pragma once

#include <string>

#include "runtime/device.h"

namespace isobit::transforms {

/// Takes a buffer in which the stream's work so far leaves a math::fault_dtype. On a host it throws that fault at once,
/// and otherwise bridge::await_checks does. The caller holds the device's lock.
void open_check(const std::string& name, std::shared_ptr<runtime::Buffer> fault, runtime::Stream& stream);

/// Waits for the calling thread's oldest checks if it has many, which bounds their memory.
void limit_open_checks();

}  // namespace isobit::transforms

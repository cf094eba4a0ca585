#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fusion/plan.h"
#include "runtime/device.h"

namespace isobit::graph {

/// A plan, with the key of each of its kernels.
struct Launches {
  fusion::Plan plan;
  std::vector<std::string> keys;
};

struct Prepared {
  std::shared_ptr<const Launches> launches;
  std::vector<runtime::Runnable> kernels;
};

/// The latest launches of one step of a remembered plan. Between its runs, only the problem's offsets and scalars vary,
/// and in most loops not even those.
class LaunchMemo {
 public:
  /// Plans if anything has changed, and finds or compiles the kernels.
  Prepared prepare(const fusion::Problem& problem, runtime::Device& device);

 private:
  const runtime::Device* device_ = nullptr;
  SmallVector<uint64_t> offsets_and_scalars_;
  std::shared_ptr<const Launches> launches_;
};

}  // namespace isobit::graph

#include "graph/launch_memo.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace isobit::graph {
namespace {

std::shared_ptr<const Launches> plan_launches(const fusion::Problem& problem, const Target& target) {
  Launches launches{fusion::plan(problem, target), {}};
  std::ranges::transform(launches.plan.launches, std::back_inserter(launches.keys), &fusion::Launch::key);
  return std::make_shared<const Launches>(std::move(launches));
}

}  // namespace

Prepared LaunchMemo::prepare(const fusion::Problem& problem, runtime::Device& device) {
  SmallVector<uint64_t> varying = problem.scalars;
  for (const fusion::Port& port : problem.ports) varying.push_back(port.offset);
  const bool is_unchanged = device_ == &device && varying == offsets_and_scalars_;
  Prepared prepared{is_unchanged ? launches_ : plan_launches(problem, device.target()), {}};

  // A compiled kernel may allow smaller groups than its device does, and then the plan is made again.
  for (int most = device.target().max_group_size;;) {
    int limit = most;
    for (int i = 0; i < length(prepared.launches->keys); ++i) {
      const fusion::Launch& launch = prepared.launches->plan.launches[i];
      runtime::Runnable kernel =
          device.prepare(prepared.launches->keys[i], [&] { return launch.build(); }, launch.work);
      if (kernel.max_group_size() < kernel.group_size()) limit = std::min(limit, kernel.max_group_size());
      prepared.kernels.push_back(std::move(kernel));
    }
    if (limit == most) break;
    const Target smaller = device.with_smaller_groups(limit);
    most = smaller.max_group_size;
    prepared = {plan_launches(problem, smaller), {}};
  }

  if (prepared.launches != launches_) {
    device_ = &device;
    offsets_and_scalars_ = std::move(varying);
    launches_ = prepared.launches;
  }
  return prepared;
}

}  // namespace isobit::graph

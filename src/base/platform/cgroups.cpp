#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/platform.h"

// Linux lists a process's group in each hierarchy, and elsewhere where those are mounted. Other systems have no such
// files, and so no limits.
namespace isobit::platform {
namespace {

struct GroupMount {
  /// The group that is at the mount point. A container sees only its own part of a hierarchy.
  std::filesystem::path group;
  std::filesystem::path point;
  /// Version 1 has a hierarchy for each set of controllers. Version 2 has one, and names none.
  std::string controllers;
};

bool lists(const std::string& list, const std::string& name) {
  return ("," + list + ",").find("," + name + ",") != std::string::npos;
}

std::vector<GroupMount> group_mounts(const std::filesystem::path& root) {
  std::vector<GroupMount> mounts;
  std::ifstream table(root / "proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    std::istringstream fields(line);
    std::string skipped;
    std::string group;
    std::string point;
    std::string type;
    std::string options;
    fields >> skipped >> skipped >> skipped >> group >> point;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    if (type == "cgroup" || type == "cgroup2")
      mounts.push_back({group, root / std::filesystem::path(point).relative_path(), type == "cgroup" ? options : ""});
  }
  return mounts;
}

/// Applies the limits in one cgroup's folder. An absent limit is written there as "max" or -1.
void tighten(ContainerLimits& limits, const std::filesystem::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0)
    limits.cores = static_cast<int>(std::min<int64_t>(limits.cores, (quota - 1) / period + 1));
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(folder / file) >> bytes && bytes > 0)
      limits.bytes = std::min(limits.bytes, bytes);
  }
}

void tighten_down_to(ContainerLimits& limits, const GroupMount& mount, const std::filesystem::path& group) {
  std::filesystem::path folder = mount.point;
  tighten(limits, folder);
  for (const std::filesystem::path& name : group.lexically_relative(mount.group)) {
    if (name == "." || name == "..") return;
    tighten(limits, folder /= name);
  }
}

}  // namespace

ContainerLimits container_limits(const std::filesystem::path& root) {
  ContainerLimits limits;
  const std::vector<GroupMount> mounts = group_mounts(root);
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group)) {
    for (const GroupMount& mount : mounts) {
      const auto both_have = [&](const char* name) {
        return lists(controllers, name) && lists(mount.controllers, name);
      };
      if (both_have("") || both_have("cpu") || both_have("memory")) tighten_down_to(limits, mount, group);
    }
  }
  return limits;
}

}  // namespace isobit::platform

#include <atomic>

#include "base/check.h"
#include "base/platform.h"
#include "base/text.h"
#include "isobit/device.h"
#include "runtime/registry.h"

// Decides which devices may be used, and which is the default.
namespace isobit {
namespace {

using runtime::DeviceKind;
using runtime::Status;
using State = Status::State;

constinit std::atomic<runtime::Device*> chosen_default = nullptr;

/// A compiler's log is long. The user sees all of it on opening the device by name.
std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

Status status_of(runtime::Device& device) {
  // A host's compiler is tested when it is first used. If that fails, the host interprets.
  if (device.is_host()) return {device.name(), State::ready, "", &device};
  if (device.is_lost()) return {device.name(), State::absent, "it was opened before this process was forked", &device};
  const runtime::Verdict& verdict = device.verdict();
  const State state = verdict.is_sound() ? State::ready : verdict.faults.empty() ? State::by_name : State::unusable;
  const std::string orders = state == State::ready ? "; native orderings: " + verdict.describe_orders() : "";
  return {device.name(), state, "it " + verdict.describe() + orders, &device};
}

/// Visits the status of each device that is wanted, or of the back end if it has none, until `visit` returns true.
bool find_status(const DeviceKind& kind, bool gpus_only, const std::function<bool(Status)>& visit) {
  const runtime::Census census = runtime::count_devices(kind);
  if (census.count == 0)
    return visit({kind.name_of(0), census.is_broken ? State::unusable : State::absent, census.reason});
  const auto status = [&](int index) -> Status {
    try {
      return status_of(runtime::open_device(kind, index));
    } catch (const DeviceError& error) {
      return {kind.name_of(index), State::unusable, first_line(error.what())};
    }
  };
  for (int index = 0; index < census.count; ++index) {
    if ((!gpus_only || kind.backend->is_gpu(index)) && visit(status(index))) return true;
  }
  return false;
}

runtime::Device& choose_default() {
  if (const auto named = platform::environment("ISOBIT_DEVICE")) return Device(*named).impl();
  runtime::Device* gpu = nullptr;
  std::vector<std::string> passed_over;
  const auto take = [&](const Status& status) {
    if (status.state == State::ready) gpu = status.device;
    if (status.state == State::unusable) passed_over.push_back(fmt::format("{}: {}", status.name, status.reason));
    if (status.state == State::by_name)
      passed_over.push_back(fmt::format("{}: {}, so it must be chosen by name", status.name, status.reason));
    return gpu != nullptr;
  };
  for (const DeviceKind& kind : runtime::kinds()) {
    if (kind.backend != &driver::cpu && find_status(kind, true, take)) break;
  }
  runtime::Device& chosen = gpu != nullptr ? *gpu : runtime::open_device("cpu");
  if (!passed_over.empty()) {
    warn_once(
        fmt::format("the default device is {}, since a GPU is unusable ({}); set ISOBIT_DEVICE to choose one quietly",
                    chosen.name(), join(passed_over, "; ")));
  }
  return chosen;
}

runtime::Device& open_by_name(std::string_view name) {
  runtime::Device& device = runtime::open_device(name);
  if (device.is_host() || device.verdict().is_sound()) return device;
  const Status status = status_of(device);
  require<DeviceError>(status.state != State::unusable,
                       "device '{}' is not available: {}; use another, and report what `isobit verify {}` prints",
                       status.name, status.reason, status.name);
  if (status.state == State::by_name)
    warn_once(
        fmt::format("{} flushes subnormals to zero; its bits agree with other devices' only where none arises, even "
                    "inside a function",
                    status.name));
  return device;
}

}  // namespace

std::vector<Status> runtime::survey() {
  std::vector<Status> all;
  const auto keep = [&](Status status) {
    all.push_back(std::move(status));
    return false;
  };
  for (const DeviceKind& kind : kinds()) {
    if (kind.is_listed) find_status(kind, false, keep);
  }
  return all;
}

Device::Device(std::string_view name) : impl_(&open_by_name(name)) {}

std::vector<Device> devices() {
  std::vector<Device> found;
  for (const Status& status : runtime::survey()) {
    if (status.state == State::ready) found.emplace_back(*status.device);
  }
  return found;
}

Device default_device() {
  if (runtime::Device* unset = nullptr; chosen_default == unset)
    chosen_default.compare_exchange_strong(unset, &choose_default());
  return Device(*chosen_default.load());
}

void set_default_device(Device device) { chosen_default = &device.impl(); }

}  // namespace isobit

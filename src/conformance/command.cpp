#include <algorithm>
#include <cstdio>

#include "base/check.h"
#include "base/platform.h"
#include "bridge/runtime.h"
#include "conformance/suite.h"
#include "runtime/compiler/compiler.h"
#include "runtime/profiler.h"
#include "runtime/registry.h"

namespace isobit {
namespace {

using runtime::Status;

constexpr std::string_view usage = R"(usage: isobit devices
       isobit verify [DEVICE] [--only WORD...]
       isobit digests

devices  Lists every back end with its state, and the reason.
verify   Runs the self-test and the golden suite on DEVICE, or on the default one, and prints a report for a bug.
         A WORD is a dtype, a case such as exp, or a group such as rows. The status is 1 if any bit is wrong.
digests  Prints the golden suite's table, as the interpreter computes it.)";

/// It flushes, so that a slow run shows each line at once, even through a pipe.
void say(const std::string& line, std::FILE* file = stdout) {
  std::fputs((line + "\n").c_str(), file);
  std::fflush(file);
}

std::string describe_host(runtime::Device& host) {
  if (host.only_interprets()) return "it defines the bits";
  try {
    const runtime::Verdict verdict = host.take_self_test(runtime::Recall::allowed);
    return (verdict.is_sound() ? "it " : "it only interprets: the C compiler's code ") + verdict.describe();
  } catch (const Error& error) {
    return fmt::format("it only interprets: {}", error.what());
  }
}

int list_devices() {
  constexpr std::array states{"ready", "by name", "unusable", "absent"};
  for (const Status& status : runtime::survey()) {
    runtime::Device* device = status.device;
    const std::string reason = device != nullptr && device->is_host() ? describe_host(*device) : status.reason;
    say(fmt::format("{:<10}{:<10}{}{}", status.name, states[static_cast<int>(status.state)],
                    device != nullptr ? device->description() + ": " : "", reason));
  }
  say("\nThe default is " + default_device().name() + ".");
  return 0;
}

/// Runs a group, prints its results, and returns how many cases fail.
int report(const conformance::CaseGroup& group, const Device& device, bool flushes) {
  constexpr int most_shown = 8;
  const double start = runtime::profiler::now();
  const conformance::Outcome outcome = conformance::run(group, device);
  const int failed = length(outcome.failures);
  say(fmt::format("{:<12}{:>8}{:>8}{:>9}{:>9.1f}", group.name, outcome.passed, failed, outcome.skipped,
                  runtime::profiler::now() - start));
  if (failed > 0 && flushes && group.meets_subnormals) say("  This group meets subnormals, which the device flushes.");
  for (int i = 0; i < std::min(failed, most_shown); ++i) say("  " + outcome.failures[i]);
  if (failed > most_shown) say(fmt::format("  and {} more; --only takes a case or a dtype", failed - most_shown));
  return failed;
}

int verify_device(std::span<const std::string> arguments) {
  const auto only = std::ranges::find(arguments, "--only");
  const bool has_filters = only != arguments.end();
  require(only - arguments.begin() <= 1 && (!has_filters || only + 1 != arguments.end()), "{}", usage);
  const std::vector<conformance::CaseGroup> groups =
      conformance::choose_groups({has_filters ? only + 1 : only, arguments.end()});
  say(fmt::format("isobit {} on {}, built with {}", ISOBIT_VERSION, platform::describe_system(), __VERSION__));
  // A device that fails the self-test is still opened, since its report is the most useful.
  const auto named = only != arguments.begin() ? arguments[0] : platform::environment("ISOBIT_DEVICE");
  runtime::Device& device = named ? runtime::open_device(*named) : default_device().impl();
  say(fmt::format("device:    {} ({})", device.name(), device.description()));
  runtime::Verdict verdict;
  if (!device.only_interprets()) {
    if (!device.is_host()) say("driver:    " + device.driver_version());
    const std::string& compiler = device.compiler().identity();
    say("compiler:  " + compiler.substr(0, compiler.find('\n')));
    verdict = device.take_self_test(runtime::Recall::never);
    say("self-test: it " + verdict.describe());
    if (const std::string features = verdict.describe_features(); !features.empty()) say("features:  " + features);
  }
  say(fmt::format("\n{:<12}{:>8}{:>8}{:>9}{:>9}", "group", "passed", "failed", "skipped", "seconds"));
  int failed = 0;
  for (const conformance::CaseGroup& group : groups)
    failed += report(group, Device(device), verdict.flushes_subnormals);
  if (!device.target().has_float64) say("Skipped cases need float64, which the device lacks.");
  const bool passes = failed == 0 && verdict.is_sound();
  say(passes ? "\nPASSED"
             : fmt::format("\nFAILED: {} cases{}", failed, verdict.is_sound() ? "" : ", and the self-test"));
  return passes ? 0 : 1;
}

}  // namespace

int bridge::run_command(const std::vector<std::string>& arguments) try {
  const platform::DefaultFloatMode float_mode;
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    say(std::string(usage));
    return 0;
  }
  require(!arguments.empty(), "{}", usage);
  if (arguments[0] == "verify") return verify_device(std::span(arguments).subspan(1));
  require(arguments.size() == 1 && (arguments[0] == "devices" || arguments[0] == "digests"), "{}", usage);
  if (arguments[0] == "devices") return list_devices();
  say(conformance::compute_digests());
  return 0;
} catch (const Error& error) {
  say(error.what(), stderr);
  return 2;
}

}  // namespace isobit

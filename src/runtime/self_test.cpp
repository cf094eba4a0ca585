#include "runtime/self_test.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/hash.h"
#include "base/platform.h"
#include "base/text.h"
#include "emit/emit.h"
#include "ir/interpreter.h"
#include "runtime/codegen.h"
#include "runtime/disk_cache.h"
#include "runtime/probes.h"

namespace isobit::runtime {
namespace {

using Words = std::vector<uint64_t>;

/// What results start as, so that one that is never stored shows.
Words blank_results(const Probes& probes) {
  Words blank((probes.results.size() + probe_word) * probe_items, 0x5555555555555555);
  return blank;
}

Words interpret(Probes probes) {
  Words results = blank_results(probes);
  const std::array<std::span<std::byte>, 2> buffers{std::as_writable_bytes(std::span(probes.operands)),
                                                    std::as_writable_bytes(std::span(results))};
  ir::Interpreter(probes.kernel).run(buffers, std::array{probe_word}, 0, probes.groups);
  return results;
}

Words execute(const Probes& probes, driver::Driver& driver, driver::Module& module) {
  const auto destroy = [&](driver::Queue queue) { driver.destroy_queue(queue); };
  const std::unique_ptr<void, decltype(destroy)> queue(driver.create_queue(), destroy);
  const auto upload = [&](std::span<const std::byte> bytes) {
    const auto release = [&driver, size = std::ssize(bytes)](driver::Memory memory) { driver.release(memory, size); };
    std::unique_ptr<void, decltype(release)> memory(driver.allocate(std::ssize(bytes)), release);
    require<OutOfMemoryError>(memory != nullptr, "there is no memory left for the self-test");
    driver.upload(queue.get(), memory.get(), bytes);
    return memory;
  };
  Words results = blank_results(probes);
  const auto inputs = upload(std::as_bytes(std::span(probes.operands)));
  const auto outputs = upload(std::as_bytes(std::span(results)));
  module.launch({queue.get(), probes.groups, probes.kernel.group_size, std::array{inputs.get(), outputs.get()},
                 std::array{probe_word}, 1});
  driver.download(queue.get(), std::as_writable_bytes(std::span(results)), outputs.get(), 0);
  return results;
}

Verdict judge(const Probes& probes, const Words& given, const Words& expected) {
  Verdict verdict;
  std::vector<std::string> names;
  std::string example;
  for (int at = 0; at < length(probes.results) * probe_items; ++at) {
    const Probes::Row& row = probes.results[at / probe_items];
    if (given[at] == expected[at]) continue;
    // An op that takes a subnormal for zero may also hand it back as it is.
    if (row.needs_subnormals && is_float(row.dtype) && (given[at] & infinity_bits(row.dtype)) == 0) {
      verdict.flushes_subnormals = true;
    } else if (std::ranges::find(names, row.name) == names.end()) {
      if (names.empty()) example = fmt::format("{:#x} for the {} {:#x}", given[at], row.dtype, expected[at]);
      names.push_back(row.name);
    }
  }
  if (!names.empty()) verdict.faults = fmt::format("{} (first, {})", join(names, ", "), example);
  return verdict;
}

Verdict run(driver::Driver& driver, Probes (*make)(const Target&), Target target) {
  for (;;) {
    const Probes probes = make(target);
    const std::unique_ptr<driver::Module> module =
        driver.load(driver.compile(generate_source({probes.kernel}, target)), emit::entry_name(probes.kernel));
    const int limit = module->max_group_size();
    if (limit >= probes.kernel.group_size) return judge(probes, execute(probes, driver, *module), interpret(probes));
    require<DeviceError>(limit >= (make == matrix_probes ? target.warp_size : 2),
                         "the self-test's kernel is allowed only {} threads a group", limit);
    target.max_group_size = static_cast<int>(floor_pow2(limit));
  }
}

std::string test_matrices(driver::Driver& driver) {
  try {
    return run(driver, matrix_probes, driver.info().target).faults;
  } catch (const DeviceError& error) {
    return fmt::format("matrix instructions ({})", error.what());
  }
}

/// All that a verdict depends on, but for the device.
std::string version_of_test(const Target& target) {
  std::string version;
  for (const auto make : {basic_probes, matrix_probes}) {
    if (make == matrix_probes && !target.has_matrix_fma) continue;
    const Probes probes = make(target);
    version += generate_source({probes.kernel}, target) +
               hash({reinterpret_cast<const char*>(probes.operands.data()), probes.operands.size() * sizeof(uint64_t)});
  }
  return version;
}

}  // namespace

// On disk: 0 or 1 for flushing, the faults, a line break, and the matrix instructions' faults.
std::string Verdict::to_text() const { return fmt::format("{:d}{}\n{}", flushes_subnormals, faults, matrix_faults); }

std::optional<Verdict> Verdict::from_text(const std::string& text) {
  const std::size_t line_break = text.find('\n');
  if (line_break == std::string::npos || (text[0] != '0' && text[0] != '1')) return std::nullopt;
  return Verdict{text.substr(1, line_break - 1), text[0] == '1', text.substr(line_break + 1)};
}

std::string Verdict::describe() const {
  if (!faults.empty()) return "fails the self-test, with wrong bits in " + faults;
  const std::string basics = flushes_subnormals ? "flushes subnormals to zero" : "passes the self-test";
  return matrix_faults.empty() ? basics : basics + ", and does without its " + matrix_faults;
}

Verdict self_test(driver::Driver& driver, std::string_view compiler_identity, Recall recall) {
  const platform::DefaultFloatMode float_mode;
  const driver::DeviceInfo& info = driver.info();
  const std::string identity =
      fmt::format("{}\n{}\n{}\n{}", info.is_host ? "" : info.description, info.serial, info.version, compiler_identity);
  const CacheEntry entry("self-tests", identity, version_of_test(info.target));
  if (const auto kept = recall == Recall::allowed ? Verdict::from_text(entry.read().value_or("")) : std::nullopt)
    return *kept;

  Verdict verdict = run(driver, basic_probes, info.target);
  if (info.target.has_matrix_fma) verdict.matrix_faults = test_matrices(driver);
  entry.write(verdict.to_text());
  return verdict;
}

}  // namespace isobit::runtime

#include "runtime/selftest/self_test.h"

#include <algorithm>
#include <sstream>

#include "base/check.h"
#include "base/hash.h"
#include "base/platform.h"
#include "base/text.h"
#include "emit/emit.h"
#include "ir/interpreter.h"
#include "runtime/cache/disk.h"
#include "runtime/selftest/probes.h"

namespace isobit::runtime {
namespace {

using Words = std::vector<uint64_t>;

/// What results start as, so that one that is never stored shows.
Words blank_results(const Probes& probes) {
  Words blank((probes.results.size() + probe_word) * probe_items, 0x5555555555555555);
  return blank;
}

/// The operands, the results, and a mailbox if the kernel has one.
std::vector<Words> buffers_of(const Probes& probes) {
  std::vector<Words> buffers{probes.operands, blank_results(probes)};
  if (std::ranges::any_of(probes.kernel.memories, &ir::Memory::is_mailbox)) buffers.emplace_back(probes.groups);
  return buffers;
}

std::span<std::byte> bytes_in(Words& words) { return std::as_writable_bytes(std::span(words)); }

Words interpret(const Probes& probes) {
  std::vector<Words> buffers = buffers_of(probes);
  std::vector<std::span<std::byte>> spans(buffers.size());
  std::ranges::transform(buffers, spans.begin(), bytes_in);
  const ir::Interpreter interpreter(probes.kernel);
  if (probes.kernel.cluster_size > 1) {
    interpreter.run_together(spans, probes.arguments, probes.groups);
  } else {
    interpreter.run(spans, probes.arguments, 0, probes.groups);
  }
  return buffers[1];
}

std::shared_ptr<void> own_queue(driver::Driver& driver) {
  return {driver.create_queue(), [&driver](driver::Queue queue) { driver.destroy_queue(queue); }};
}

Words execute(const Probes& probes, driver::Driver& driver, driver::Module& module) {
  const std::shared_ptr<void> queue = own_queue(driver);
  std::vector<Words> buffers = buffers_of(probes);
  std::vector<std::shared_ptr<void>> owners;
  std::vector<driver::Memory> memories;
  for (Words& words : buffers) {
    const int64_t size = std::ssize(bytes_in(words));
    const driver::Memory memory = memories.emplace_back(driver.allocate(size));
    require<OutOfMemoryError>(memory != nullptr, "there is no memory left for the self-test");
    owners.emplace_back(memory, [&driver, size](driver::Memory done) { driver.release(done, size); });
    driver.upload(queue.get(), memory, bytes_in(words));
  }
  module.configure({probes.kernel.dynamic_bytes(), probes.kernel.tensor_maps, probes.kernel.starts_early});
  module.launch({queue.get(), probes.groups, probes.kernel.group_size, memories,
                 std::span(probes.arguments).first(probes.kernel.argument_count), 1});
  driver.download(queue.get(), bytes_in(buffers[1]), memories[1], 0);
  return buffers[1];
}

Finding judge(const Probes& probes, const Words& given, const Words& expected) {
  Finding finding;
  std::vector<std::string> names;
  std::string example;
  for (int at = 0; at < length(probes.results) * probe_items; ++at) {
    const Probes::Row& row = probes.results[at / probe_items];
    if (given[at] == expected[at]) continue;
    // An op that takes a subnormal for zero may also hand it back as it is.
    if (row.needs_subnormals && is_float(row.dtype) && (given[at] & infinity_bits(row.dtype)) == 0) {
      finding.flushes_subnormals = true;
    } else if (std::ranges::find(names, row.name) == names.end()) {
      if (names.empty()) example = fmt::format("{:#x} for the {} {:#x}", given[at], row.dtype, expected[at]);
      names.push_back(row.name);
    }
  }
  if (!names.empty()) finding.faults = fmt::format("{} (first, {})", join(names, ", "), example);
  return finding;
}

/// Runs probes on one device, unless the cache has what they found.
class Examiner {
 public:
  Examiner(driver::Driver& driver, std::string_view compiler_identity, Recall recall)
      : driver_(driver), recall_(recall) {
    const driver::DeviceInfo& info = driver.info();
    identity_ = fmt::format("{}\n{}\n{}\n{}", info.is_host ? "" : info.description, info.serial, info.version,
                            compiler_identity);
  }

  Finding test_basics() const {
    const Target& target = driver_.info().target;
    const CacheEntry entry = entry_of(basic_probes(target), target);
    if (const auto kept = recall(entry)) return *kept;
    const Finding finding = run(basic_probes, target, true);
    entry.write(finding.to_text());
    return finding;
  }

  /// Gives its faults. That it cannot be compiled or launched is one too.
  std::string test(const Feature& feature, const Target& target) const {
    const Probes probes = feature.probes(target);
    const CacheEntry entry = entry_of(probes, target);
    if (const auto kept = recall(entry)) return kept->faults;
    try {
      const Finding finding = run(feature.probes, target);
      entry.write(finding.to_text());
      return finding.faults;
    } catch (const DeviceError& error) {
      const std::string_view reason = error.what();
      const Finding finding{fmt::format("{} ({})", probes.results[0].name, reason.substr(0, reason.find('\n')))};
      entry.write(finding.to_text());
      require<DeviceError>(still_works(),
                           "it crashed in the self-test of its {}; the next process does without that feature",
                           finding.faults);
      return finding.faults;
    }
  }

 private:
  CacheEntry entry_of(const Probes& probes, const Target& target) const {
    return {"self-tests", identity_,
            emit::source({probes.kernel}, target) + hash({reinterpret_cast<const char*>(probes.operands.data()),
                                                          probes.operands.size() * sizeof(uint64_t)})};
  }

  std::optional<Finding> recall(const CacheEntry& entry) const {
    return recall_ == Recall::allowed ? Finding::from_text(entry.read().value_or("")) : std::nullopt;
  }

  Finding run(const std::function<Probes(const Target&)>& make, Target target, bool asks_clusters = false) const {
    for (;;) {
      const Probes probes = make(target);
      const std::unique_ptr<driver::Module> module =
          driver_.load(driver_.compile(emit::source({probes.kernel}, target)), emit::entry_name(probes.kernel));
      const int limit = module->max_group_size();
      if (limit >= probes.kernel.group_size) {
        Finding finding = judge(probes, execute(probes, driver_, *module), interpret(probes));
        if (asks_clusters) finding.max_cluster_size = module->max_cluster_size();
        return finding;
      }
      require<DeviceError>(limit >= probes.least_group_size,
                           "the self-test's kernel is allowed only {} threads a group", limit);
      target.max_group_size = static_cast<int>(floor_pow2(limit));
    }
  }

  /// After a kernel crashes, a GPU refuses all work until the process ends.
  bool still_works() const try {
    driver_.synchronize(own_queue(driver_).get());
    return true;
  } catch (const DeviceError&) {
    return false;
  }

  driver::Driver& driver_;
  Recall recall_;
  std::string identity_;
};

/// ISOBIT_WITHOUT lists features, or the starts of instructions' names. It lets a GPU run what older ones would.
void turn_off_unwanted(Target& target) {
  std::istringstream list(platform::environment("ISOBIT_WITHOUT").value_or(""));
  for (std::string name; std::getline(list >> std::ws, name, ',');) {
    const auto is_named = [&](const Feature& each) { return each.name == name || each.instruction.starts_with(name); };
    require<DeviceError>(
        !name.empty() && std::ranges::any_of(features(), is_named),
        "ISOBIT_WITHOUT names '{}', which is no feature; give some such as 'clusters,bulk copies,wgmma'", name);
    for (const Feature& feature : features()) {
      if (is_named(feature)) feature.turn_off(target);
    }
  }
}

}  // namespace

// On disk: 0 or 1 for flushing, the cluster size in two digits, and the faults.
std::string Finding::to_text() const {
  return fmt::format("{:d}{:02}{}", flushes_subnormals, std::min(max_cluster_size, 99), faults);
}

std::optional<Finding> Finding::from_text(const std::string& text) {
  constexpr std::size_t digits = 3;
  if (text.size() < digits || text.find_first_not_of("0123456789") < digits || text[0] > '1') return std::nullopt;
  const int max_cluster_size = std::stoi(text.substr(1, 2));
  if (max_cluster_size == 0) return std::nullopt;
  return Finding{text.substr(digits), text[0] == '1', max_cluster_size};
}

std::string Verdict::describe() const {
  if (!faults.empty()) return "fails the self-test, with wrong bits in " + faults;
  const std::string basics = flushes_subnormals ? "flushes subnormals to zero" : "passes the self-test";
  return feature_faults.empty() ? basics : basics + ", and does without its " + feature_faults;
}

std::string Verdict::describe_orders() const {
  std::vector<std::string_view> names{"tree"};
  for (const mma::Order* order : mma::orders) {
    const auto has_unit = [&](DType dtype) { return !mma::matching(target.instructions, order, dtype).empty(); };
    if (has_unit(float16) && has_unit(bfloat16)) names.push_back(order->name);
  }
  return join(names, ", ");
}

std::string Verdict::describe_features() const {
  std::vector<std::string> names;
  for (const Feature& feature : features()) {
    if (feature.is_in(target) && std::ranges::count(names, feature.name) == 0) names.emplace_back(feature.name);
  }
  std::ranges::replace(names, "clusters", fmt::format("clusters of {}", target.max_cluster_size));
  return join(names, ", ");
}

Verdict self_test(driver::Driver& driver, std::string_view compiler_identity, Recall recall) {
  const platform::DefaultFloatMode float_mode;
  const Examiner examiner(driver, compiler_identity, recall);
  const Finding basics = examiner.test_basics();
  Target target = driver.info().target;
  target.max_cluster_size = std::min(target.max_cluster_size, static_cast<int>(floor_pow2(basics.max_cluster_size)));
  if (target.is_gpu()) turn_off_unwanted(target);
  std::vector<std::string> feature_faults;
  for (const Feature& feature : features()) {
    std::string faults = feature.is_in(target) ? examiner.test(feature, target) : "";
    if (faults.empty()) continue;
    feature.turn_off(target);
    feature_faults.push_back(std::move(faults));
  }
  return {basics.faults, basics.flushes_subnormals, join(feature_faults, ", and its "), target};
}

}  // namespace isobit::runtime

#include "conformance/suite.h"

#include <algorithm>
#include <sstream>

#include "base/hash.h"
#include "base/text.h"
#include "isobit/eval.h"
#include "ops/arguments.h"

namespace isobit::conformance {
namespace {

constexpr std::string_view refused = "-";
constexpr std::string_view not_run = ".";

std::string pinned(const Case& of, DType dtype) {
  static const auto rows = [] {
    std::istringstream table(
#include "conformance/digests.inc"
    );
    std::map<std::string, std::array<std::string, all_dtypes.size()>> parsed;
    for (std::string name; table >> name;) {
      for (std::string& digest : parsed[name]) table >> digest;
    }
    return parsed;
  }();
  const auto row = rows.find(of.name);
  return row != rows.end() ? row->second[static_cast<int>(dtype)] : std::string(not_run);
}

std::vector<CaseGroup> all_groups() {
  return {elementwise_cases(), row_cases(),         schedule_cases(), matmul_cases(),   conv_cases(),
          linalg_cases(),      indexing_cases(),    pooling_cases(),  sequence_cases(), creation_cases(),
          kernel_cases(),      small_array_cases(), special_cases(),  fft_cases()};
}

bool runs_on(const Case& of, DType dtype) { return std::ranges::count(of.dtypes, dtype) > 0; }

Inputs inputs_for(const CaseGroup& group, const Device& device, DType dtype) {
  // GPU kernels use vectors only from this size on.
  constexpr int64_t large = 65536;
  Inputs inputs{device, dtype};
  if (group.is_elementwise && !device.impl().only_interprets())
    inputs.repeats = static_cast<int>(ceil_div(large, inputs.varied_size()));
  return inputs;
}

/// Returns nothing if the case refuses the dtype.
std::optional<Array> record(const Case& of, const Inputs& inputs) {
  try {
    return of.run(inputs);
  } catch (const TypeError&) {
    return std::nullopt;
  }
}

std::string digest(const std::optional<Array>& result, int repeats) {
  constexpr std::size_t digits = 8;
  if (!result) return std::string(refused);
  std::string bytes = ops::bytes_of(*result);
  const std::size_t period = bytes.size() / repeats;
  if (std::equal(bytes.begin() + std::ssize(bytes) / repeats, bytes.end(), bytes.begin())) bytes.resize(period);
  return hash(std::string(name(result->dtype())) + bytes).substr(0, digits);
}

/// Says where a result that has the wrong digest differs from the interpreter's.
std::string describe_difference(const Case& of, const Inputs& used, const std::optional<Array>& result) {
  const Inputs inputs{"interp", used.dtype, used.repeats};
  const std::optional<Array> reference = record(of, inputs);
  if (digest(reference, inputs.repeats) != pinned(of, inputs.dtype)) return "the interpreter is wrong here too";
  if (!result) return "it is refused";
  if (result->shape() != reference->shape())
    return fmt::format("its shape is {}, not {}", result->shape(), reference->shape());
  const std::string given = ops::bytes_of(*result);
  const std::string expected = ops::bytes_of(*reference);
  const int size = itemsize(result->dtype());
  const auto hex = [&](const std::string& bytes, int64_t element) {
    std::string digits;
    for (int i = size - 1; i >= 0; --i)
      digits += fmt::format("{:02x}", static_cast<unsigned char>(bytes[element * size + i]));
    return digits;
  };
  int64_t count = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < result->size(); ++i) {
    if (given.compare(i * size, size, expected, i * size, size) != 0 && count++ == 0) first = i;
  }
  return fmt::format("{} of {} elements differ; number {} is 0x{}, not 0x{}", count, result->size(), first,
                     hex(given, first), hex(expected, first));
}

/// Evaluates the cases together.
void check(std::span<const Case* const> cases, const Inputs& inputs, Outcome& outcome) {
  const auto fail_case = [&](const Case& of, std::string_view why) {
    outcome.failures.push_back(fmt::format("{} on {}: {}", of.name, inputs.dtype, why));
  };
  std::vector<std::optional<Array>> results;
  std::vector<std::string> digests;
  try {
    std::vector<Array> arrays;
    for (const Case* each : cases) {
      if (results.emplace_back(record(*each, inputs))) arrays.push_back(*results.back());
    }
    eval(arrays);
    for (const std::optional<Array>& result : results) digests.push_back(digest(result, inputs.repeats));
  } catch (const Error& error) {
    if (cases.size() == 1) return fail_case(*cases[0], error.what());
    for (const Case* each : cases) check({&each, 1}, inputs, outcome);
    return;
  }
  for (int i = 0; i < length(cases); ++i) {
    if (digests[i] == pinned(*cases[i], inputs.dtype)) {
      ++outcome.passed;
    } else {
      fail_case(*cases[i], describe_difference(*cases[i], inputs, results[i]));
    }
  }
}

}  // namespace

std::vector<CaseGroup> choose_groups(std::span<const std::string> filters) {
  std::vector<CaseGroup> groups = all_groups();
  const auto is_named = [&](std::string_view name) { return std::ranges::count(filters, name) > 0; };
  bool names_cases = false;
  bool names_dtypes = false;
  for (const std::string& filter : filters) {
    const bool is_dtype = std::ranges::count(all_dtypes, filter, [](DType dtype) { return name(dtype); }) > 0;
    const auto holds_it = [&](const CaseGroup& group) {
      return group.name == filter || std::ranges::count(group.cases, filter, &Case::name) > 0;
    };
    require(is_dtype || std::ranges::any_of(groups, holds_it),
            "verify: '{}' is no dtype, case or group; the groups are {}", filter, join(groups, ", ", &CaseGroup::name));
    (is_dtype ? names_dtypes : names_cases) = true;
  }
  for (CaseGroup& group : groups) {
    for (Case& each : group.cases)
      std::erase_if(each.dtypes, [&](DType dtype) { return names_dtypes && !is_named(name(dtype)); });
    std::erase_if(group.cases, [&](const Case& each) {
      return each.dtypes.empty() || (names_cases && !is_named(group.name) && !is_named(each.name));
    });
  }
  std::erase_if(groups, [](const CaseGroup& group) { return group.cases.empty(); });
  require(!groups.empty(), "verify: no case is all of {}; leave a dtype out", join(filters, ", "));
  return groups;
}

Outcome run(const CaseGroup& group, const Device& device) {
  const OptionsScope compiled({.jit = Jit::always});
  Outcome outcome;
  for (const DType dtype : all_dtypes) {
    std::vector<const Case*> cases;
    for (const Case& each : group.cases) {
      if (!runs_on(each, dtype)) continue;
      if (device.impl().has_dtype(dtype) && device.impl().has_dtype(each.also_needs)) {
        cases.push_back(&each);
      } else {
        ++outcome.skipped;
      }
    }
    const std::size_t together = group.is_elementwise ? cases.size() : 1;
    for (std::size_t first = 0; first < cases.size(); first += together)
      check(std::span(cases).subspan(first, together), inputs_for(group, device, dtype), outcome);
  }
  return outcome;
}

std::string compute_digests() {
  const auto row = [](std::string_view name, const auto& cell) {
    return fmt::format("{}\t{}\n", name, join(all_dtypes, "\t", cell));
  };
  std::string table = row("case", [](DType dtype) { return std::string(name(dtype)); });
  for (const CaseGroup& group : all_groups()) {
    for (const Case& each : group.cases) {
      table += row(each.name, [&](DType dtype) {
        return runs_on(each, dtype) ? digest(record(each, {"interp", dtype}), 1) : std::string(not_run);
      });
    }
  }
  return fmt::format(
      "// From `isobit digests`. A digest changes only to correct a wrong result. {} is a refusal.\nR\"(\n{})\"",
      refused, table);
}

}  // namespace isobit::conformance

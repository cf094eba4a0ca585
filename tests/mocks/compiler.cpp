#include "compiler.h"

#include <map>
#include <sstream>

#include "base/check.h"
#include "base/files.h"
#include "base/platform.h"
#include "base/text.h"

namespace mock {
namespace {

using namespace isobit;

bool has(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

int number_after(const std::string& text, std::string_view part) {
  return has(text, part) ? std::stoi(text.substr(text.find(part) + part.size())) : 0;
}

/// A C++ compiler cannot be given these meanings by macros.
class Translation {
 public:
  Translation(const std::string& source, const Settings& settings) : settings_(settings) {
    for (std::string& line : split(source, '\n')) {
      if (has(line, " void isobit_")) read_signature(line);
      if (settings.dialect == Dialect::metal) check_address_spaces(line);
      make_shared_static(line);
      add_fault(line);
      text_ += line + "\n";
    }
    require(!name_.empty(), "there is no kernel");
    const bool meets = has(source, "BARRIER();") || has(source, "= EXCHANGE") || has(source, "(EXCHANGE") ||
                       has(source, "_mfma_") || has(source, "threadgroup_barrier") || has(source, "simd_shuffle");
    text_ += fmt::format(
        "extern \"C\" {{ MockKernel {0}_mock = {{[](const void* const* given) {{ {0}({1}); mock_require_acquired(); "
        "}}, &mock_thread, \"{2}\", "
        "{3}, "
        "{4}, {5}}}; }}\n",
        name_, join(arguments_, ", "), signature_, shared_bytes_, number_after(source, "work_group_size(1, "), meets);
  }

  const std::string& text() const { return text_; }

 private:
  void read_signature(const std::string& line) {
    const std::size_t start = line.find("isobit_");
    const std::size_t open = line.find('(', start);
    name_ = line.substr(start, open - start);
    for (const std::string& parameter : split(line.substr(open), ',')) {
      if (has(parameter, "[[threadgroup_position_in_grid]]")) {
        arguments_.emplace_back("mock_thread.group");
      } else if (has(parameter, "[[thread_position_in_threadgroup]]")) {
        arguments_.emplace_back("mock_thread.index");
      } else {
        const bool is_metal = settings_.dialect == Dialect::metal;
        const int slot = is_metal ? number_after(parameter, "[[buffer(") : length(signature_);
        signature_.resize(std::max(length(signature_), slot + 1), ' ');
        require(!is_metal || slot <= 30, "'buffer' attribute parameter is out of bounds: must be between 0 and 30");
        require(signature_[slot] == ' ', "cannot reserve 'buffer' resource location at index {}", slot);
        require(!is_metal || has(parameter, "device ") || has(parameter, "constant "),
                "pointer type must have explicit address space qualifier");
        signature_[slot] = has(parameter, "*") ? 'p' : 'w';
        arguments_.push_back(fmt::format("MockArgument{{given[{}]}}", slot));
      }
    }
  }

  /// Every pointer names its address space, and no cast changes it. Casts have the form `(space type*)(m3 + ...)`.
  void check_address_spaces(const std::string& line) {
    if (has(line, "__attribute__((aligned("))
      spaces_[number_after(line, " m")] = line.starts_with("  threadgroup ") ? "threadgroup " : "thread ";
    for (std::size_t end = line.find("*)"); end != std::string::npos; end = line.find("*)", end + 1)) {
      const std::string cast = line.substr(line.rfind('(', end) + 1);
      require(cast.starts_with("device ") || cast.starts_with("threadgroup ") || cast.starts_with("thread "),
              "pointer type must have explicit address space qualifier: {}", line);
      // A memory that the body does not declare is a buffer.
      const std::string& space = spaces_.emplace(number_after(cast, "*)(m"), "device ").first->second;
      require(cast.starts_with(space), "a cast from the address space {}converts between mismatching ones: {}", space,
              line);
    }
  }

  /// Groups run one at a time.
  void make_shared_static(std::string& line) {
    const std::string_view qualifier =
        settings_.dialect == Dialect::hip ? "  __attribute__((shared)) " : "  threadgroup ";
    if (!line.starts_with(qualifier)) return;
    const int element_bits = std::stoi(line.substr(qualifier.size() + 1));
    shared_bytes_ =
        round_up(shared_bytes_, number_after(line, "aligned(")) + number_after(line, "[") * element_bits / 8;
    line.replace(0, qualifier.size(), "static ");
  }

  void add_fault(std::string& line) const {
    const std::size_t load = line.find(" = m");
    if (settings_.fault == "loses_writes" && load != std::string::npos && line.ends_with("];")) {
      const std::string place = line.substr(load + 3, line.size() - load - 4);
      line = fmt::format("{0} = *(decltype(&{1}))mock_thread.as_it_was(&{1});", line.substr(0, load), place);
    }
    if (settings_.fault == "rough_division" && has(line, " f32 v") && has(line, " / "))
      line = line.substr(0, line.size() - 1).replace(line.find(" / "), 3, " * (1 / ") + ");";
    if (settings_.fault == "truncates" && has(line, "((half)"))
      line = line.substr(0, line.size() - 2).insert(line.find("(half)") + 6, "f32_of_bits(~0x1fffu & bits_of_f32(") +
             ")));";
  }

  const Settings& settings_;
  std::string text_;
  std::string name_;
  std::vector<std::string> arguments_;
  std::string signature_;
  int64_t shared_bytes_ = 0;
  /// By the number of the memory.
  std::map<int, std::string> spaces_;
};

}  // namespace

std::vector<std::string> split(const std::string& text, char separator) {
  std::istringstream stream(text);
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

void keep_source(const std::string& text) {
  const auto folder = platform::environment("ISOBIT_MOCK_SOURCES");
  if (!folder) return;
  const auto count = std::distance(std::filesystem::directory_iterator(*folder), {});
  write_file(fmt::format("{}/{:05}", *folder, count), {text});
}

std::string compile(const std::string& source, const Settings& settings) {
  const bool is_metal = settings.dialect == Dialect::metal;
  require(!is_metal || !has(source, "long long"), "'long long' is not supported in Metal");
  const platform::TemporaryFolder folder;
  const std::string input = folder.path() / "kernel.cpp";
  const std::string output = folder.path() / "kernel";
  write_file(input, {is_metal ? "" : "#include <hip_builtins.inc>\n", Translation(source, settings).text()});

  const bool contracts = settings.may_contract || settings.fault == "contracts";
  std::vector<std::string> command =
      split("cc -w -pipe -fPIC -shared -fsigned-char -fno-exceptions -fno-strict-aliasing -fno-math-errno", ' ');
  command.insert(command.end(),
                 {is_metal ? "-std=gnu++14" : "-std=gnu++17", "-I", STAND_INS, "-DFAULT_" + settings.fault,
                  contracts ? "-ffp-contract=fast" : "-ffp-contract=off", input, "-o", output, "-lm"});
  if (contracts || settings.has_fast_math) command.emplace_back("-O2");
  if (settings.has_fast_math) command.insert(command.end(), {"-ffinite-math-only", "-fno-signed-zeros"});
  if (settings.has_mfma) command.emplace_back("-DHAS_MFMA");
#if defined(__x86_64__)
  command.insert(command.end(), {"-mfma", "-mf16c"});
#endif
  const platform::ProcessResult result = platform::run(command);
  require(result.succeeded, "{}", result.output);
  return read_file(output);
}

}  // namespace mock

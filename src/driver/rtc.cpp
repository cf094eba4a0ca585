#include "driver/rtc.h"

#include <algorithm>
#include <memory>

#include "base/check.h"
#include "base/text.h"

namespace isobit::driver {

std::pair<int, int> Rtc::version() const {
  int (*const get)(int*, int*) = function("Version");
  std::pair numbers(0, 0);
  get(&numbers.first, &numbers.second);
  return numbers;
}

std::string Rtc::identity() const {
  const auto [major, minor] = version();
  return fmt::format("{} {}.{} {}", name_, major, minor, join(options_, " "));
}

std::string Rtc::fetch(Program program, const std::string& part) const {
  int (*const get_size)(Program, std::size_t*) = function("Get" + part + "Size");
  int (*const get)(Program, char*) = function("Get" + part);
  std::size_t size = 0;
  require<DeviceError>(get_size(program, &size) == 0, "{} gave no {}", name_, part);
  std::string bytes(size, '\0');
  require<DeviceError>(get(program, bytes.data()) == 0, "{} gave no {}", name_, part);
  return bytes;
}

std::string Rtc::compile(const std::string& source, const std::string& part) const {
  using Texts = const char* const*;
  int (*const create)(Program*, const char*, const char*, int, Texts, Texts) = function("CreateProgram");
  int (*const build)(Program, int, Texts) = function("CompileProgram");
  int (*const destroy)(Program*) = function("DestroyProgram");
  Program program = nullptr;
  require<DeviceError>(create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) == 0, "{} cannot start",
                       name_);
  const std::unique_ptr<Program, int (*)(Program*)> owner(&program, destroy);
  std::vector<const char*> options(options_.size());
  std::ranges::transform(options_, options.begin(), [](const std::string& option) { return option.c_str(); });
  if (build(program, length(options), options.data()) != 0)
    fail<DeviceError>("{} failed: {}", name_, fetch(program, "ProgramLog").c_str());
  return fetch(program, part);
}

}  // namespace isobit::driver

#include "lang/messages.h"

#include <array>

#include "base/dtypes.h"
#include "bridge/lang.h"
#include "isobit/lang_messages.h"
#include "lang/record/recorder.h"

namespace isobit::lang {
namespace {

void record_message(Kind kind, std::string format, const std::vector<Value>& values) {
  // A bad format is refused now, and not by the first call that happens to reach it.
  Message trial{std::move(format)};
  for (const Value& value : values) {
    require<TypeError>(value.shape().empty(),
                       "a message shows numbers, not a tile of {}; reduce it, or store it and print the array",
                       value.shape());
    trial.values.push_back({read_element(std::array<std::byte, 16>{}.data(), value.dtype()), value.dtype()});
  }
  trial.text();
  std::vector<std::string>& formats = Recorder::current().program().formats;
  append({.kind = kind, .operands = ids_of(values), .slot = length(formats)});
  formats.push_back(std::move(trial.format));
}

}  // namespace

void print(std::string format, const std::vector<Value>& values) {
  record_message(Kind::print, std::move(format), values);
}

void stop(std::string format, const std::vector<Value>& values) {
  record_message(Kind::stop, std::move(format), values);
}

void assert_that(const Value& condition, std::string format, const std::vector<Value>& values) {
  if_then(apply("logical_not", {astype(condition, bool_)}), [&] { stop(std::move(format), values); });
}

}  // namespace isobit::lang

#include <optional>
#include <set>

#include "base/check.h"
#include "base/integers.h"
#include "io/safetensors.h"

namespace isobit::io {
namespace {

using nlohmann::json;

/// Refuses JSON that is too deep or too long before its tree is built, which takes many times the text's size. The
/// parser's own hook for that needs quadratic time.
class JsonScreen final : public json::json_sax_t {
 public:
  JsonScreen(std::string_view subject, int deepest) : subject_(subject), deepest_(deepest) {}

  bool start_object(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool start_array(std::size_t /*size*/) override {
    open();
    if (!list_depth_) items_ = 0;
    list_depth_ = list_depth_.value_or(depth_);
    return true;
  }
  bool end_array() override {
    if (list_depth_ == depth_) list_depth_.reset();
    return close();
  }
  bool key(std::string& name) override {
    if (depth_ == 1) require(names_.insert(name).second, "{} names {} twice", subject_, json(name).dump());
    return true;
  }

  bool null() override { return item(); }
  bool boolean(bool /*value*/) override { return item(); }
  bool number_integer(int64_t /*value*/) override { return item(); }
  bool number_unsigned(uint64_t /*value*/) override { return item(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return item(); }
  bool string(std::string& /*value*/) override { return item(); }
  bool binary(json::binary_t& /*value*/) override { return item(); }
  bool parse_error(std::size_t at, const std::string& /*token*/, const json::exception& /*error*/) override {
    fail("{} is corrupt or truncated: it is no JSON object, from byte {} on", subject_, at);
  }

 private:
  bool item() {
    // A shape that is only somewhat too long gets a better message later.
    constexpr int longest_list = 1024;
    require(!list_depth_ || ++items_ <= longest_list, "{} has a list past the limit of {} items", subject_,
            longest_list);
    return true;
  }
  bool open() {
    require(++depth_ <= deepest_ + 1, "{} is nested too deeply", subject_);
    return item();
  }
  bool close() {
    --depth_;
    return true;
  }

  std::string_view subject_;
  int deepest_;
  int depth_ = 0;
  /// The depth of the outermost open list, and the number of items in it so far, nested ones included.
  std::optional<int> list_depth_;
  int items_ = 0;
  std::set<std::string> names_;
};

}  // namespace

json parse_object(const std::string& text, std::string_view subject, int deepest) {
  JsonScreen screen(subject, deepest);
  json::sax_parse(text, &screen);
  json object = json::parse(text, nullptr, false);
  require(object.is_object(), "{} is corrupt: it is no JSON object", subject);
  return object;
}

}  // namespace isobit::io

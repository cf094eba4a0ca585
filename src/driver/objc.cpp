#include "driver/objc.h"

#include "base/check.h"

namespace isobit::driver::objc {
namespace {

struct Runtime {
  platform::Library library{
      {platform::environment("ISOBIT_METAL_LIBRARY").value_or(platform::framework_path("Metal"))}};
  platform::Library::Symbol send = library["objc_msgSend"];
  void* (*register_selector)(const char*) = library["sel_registerName"];
  Id (*find_class)(const char*) = library["objc_getClass"];
  Id (*retain)(Id) = library["objc_retain"];
  void (*release)(Id) = library["objc_release"];
  void* (*push_pool)() = library["objc_autoreleasePoolPush"];
  void (*pop_pool)(void*) = library["objc_autoreleasePoolPop"];
};

const Runtime& runtime() {
  static const Runtime loaded;
  return loaded;
}

}  // namespace

const platform::Library& framework() { return runtime().library; }
platform::Library::Symbol dispatcher() { return runtime().send; }

Selector::Selector(const char* name) : handle(runtime().register_selector(name)) {}

Id find_class(const char* name) {
  Id found = runtime().find_class(name);
  require<DeviceError>(found != nullptr, "the system has no class {}; it may be too old", name);
  return found;
}

Owned Owned::retain(Id object) { return Owned(runtime().retain(object)); }

Owned::~Owned() {
  if (object_ == nullptr) return;
  const AutoreleasePool pool;
  runtime().release(object_);
}

AutoreleasePool::AutoreleasePool() : token_(runtime().push_pool()) {}
AutoreleasePool::~AutoreleasePool() { runtime().pop_pool(token_); }

Id make_string(const std::string& text) {
  constexpr Count utf8 = 4;
  return send(find_class("NSString"), "stringWithCString:encoding:", text.c_str(), utf8);
}

std::string read_string(Id string) { return string != nullptr ? send<const char*>(string, "UTF8String") : ""; }

std::string describe_error(Id error) {
  return error != nullptr ? read_string(send(error, "localizedDescription")) : "no reason was given";
}

}  // namespace isobit::driver::objc

#pragma once

#include <string>
#include <utility>

#include "base/platform.h"

// Objective-C messages from plain C++.
namespace isobit::driver::objc {

using Id = void*;
/// NSUInteger.
using Count = unsigned long;

/// Apple's Metal framework, through which the Objective-C runtime and Foundation are found too.
const platform::Library& framework();

/// Registering a name takes a lock, so selectors on hot paths are constants.
struct Selector {
  Selector(const char* name);
  void* handle;
};

platform::Library::Symbol dispatcher();
Id find_class(const char* name);

/// The types must be exactly the method's. It may return anything but a structure.
template <class Result = Id, class... Arguments>
Result send(Id receiver, Selector selector, Arguments... arguments) {
  Result (*const call)(Id, void*, Arguments...) = dispatcher();
  return call(receiver, selector.handle, arguments...);
}

/// One reference to an object, or nil.
class Owned {
 public:
  /// Takes over the reference that a method named `new`, `alloc` or `copy` gives.
  explicit Owned(Id object = nullptr) : object_(object) {}
  /// For the result of any other method, which lives only as long as the pool.
  static Owned retain(Id object);

  Owned(const Owned& other) : Owned(retain(other.object_)) {}
  Owned(Owned&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Owned();

  Id get() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  Id object_;
};

/// An autorelease pool. Any message may need one, and the caller's thread may have none.
class AutoreleasePool : Immovable {
 public:
  AutoreleasePool();
  ~AutoreleasePool();

 private:
  void* token_;
};

/// An NSString that belongs to the pool.
Id make_string(const std::string& text);
std::string read_string(Id string);
/// The description of an NSError, which may be nil.
std::string describe_error(Id error);

}  // namespace isobit::driver::objc

#pragma once

#include <atomic>
#include <map>

#include "isobit/array.h"

namespace isobit::ops {

/// The Array objects from outside that a C++ function uses while it is traced. They report when they are assigned to or
/// destroyed, so a call has only one flag to check.
class Captures {
 public:
  Captures() = default;
  ~Captures();
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;

  /// While it lives, each array that the calling thread uses is noted if its value is older than the running tape.
  class Scope {
   public:
    explicit Scope(Captures& captures);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  /// Call it once the function's own arrays are gone, since those that remain are the captured ones. If the function
  /// has updated any, they get their old values back, and the result is false.
  bool finish();

  bool are_current() const { return !has_changed_; }
  bool contains(const Array& x) const;

 private:
  friend class isobit::Array;

  struct Update {
    Array* array = nullptr;
    std::shared_ptr<const graph::Ref> old_value{};
  };

  Update& add(const Array& x);
  void remove(const Array* x);

  /// Each captured array, with the function's first update of it, if there was one.
  std::map<const Array*, Update> arrays_;
  bool is_finished_ = false;
  std::atomic<bool> has_changed_ = false;
};

}  // namespace isobit::ops

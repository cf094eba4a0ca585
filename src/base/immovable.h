#pragma once

namespace isobit {

/// A base for guards, and for objects that others point to.
struct Immovable {
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
};

}  // namespace isobit

#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "isobit/array.h"

// Memory that other code reads and writes too. An op on it is launched at the call, in stream order, except inside
// `compile`. It is never donated, and only `copy_to` writes it. docs/sharing.md has the rules.
namespace isobit {

struct WrapOptions {
  /// In elements. By default the array is row-major.
  std::optional<Strides> strides{};
  bool is_read_only = false;
  /// Called once, on any thread, when no array and no kernel needs the memory, or if `wrap` throws. It must not throw.
  /// With none, the memory must stay valid for the work that is launched on it.
  std::function<void()> deleter{};
};

/// An array over the caller's memory, with no copy. `data` is the element whose indices are all 0, at a multiple of the
/// item size. On a GPU, its contents are those after the work that is now on the current stream.
Array wrap(void* data, const Shape& shape, DType dtype, Device device, WrapOptions options = {});

struct SharedMemory {
  /// The element whose indices are all 0. It stays valid for as long as this is held.
  std::shared_ptr<void> data;
  /// In elements, and none is negative.
  Strides strides;
  bool is_read_only = false;
};

/// Evaluates `x`, and makes its memory shared. If it is broadcast or reversed, or another array has the same buffer,
/// `x` first moves to a copy; with `may_copy` false, that is a ValueError. The current stream waits for the elements.
SharedMemory share(Array& x, bool may_copy = true);

/// Whether `x` lies in shared memory.
bool is_shared(const Array& x);

/// The present values of `x`, which no later write to shared memory changes.
Array snapshot(const Array& x);

/// Computes `values`, cast and broadcast, into the shared memory of `destination`.
void copy_to(const Array& destination, const Operand& values);

}  // namespace isobit

#pragma once

#include <array>
#include <cstring>

#include "graph/direct/direct.h"

// Moves the elements of tiny views between host memory and words; see `extend`. A complex element has two parts.
namespace isobit::graph {

inline int part_count(DType dtype) { return is_complex(dtype) ? 2 : 1; }

/// The positions of a tiny view's elements, in row-major order.
class TinyPositions {
 public:
  explicit TinyPositions(int64_t only) { at_[0] = only; }
  explicit TinyPositions(const layout::View& view) : TinyPositions(view.offset) {
    for (int axis = view.rank() - 1; axis >= 0; --axis) {
      const int inner = count_;
      count_ *= static_cast<int>(view.shape[axis]);
      for (int i = inner; i < count_; ++i) at_[i] = at_[i - inner] + view.strides[axis];
    }
  }

  int size() const { return count_; }
  int64_t& operator[](int i) { return at_[i]; }
  int64_t operator[](int i) const { return at_[i]; }

 private:
  std::array<int64_t, most_tiny_elements> at_;
  int count_ = 1;
};

/// Calls `visit` with an unsigned integer of the size of the dtype's parts.
void with_part_type(DType dtype, const auto& visit) {
  switch (itemsize(part_dtype(dtype))) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the types differ
    case 1: return visit(std::uint8_t{0});
    case 2: return visit(std::uint16_t{0});
    case 4: return visit(std::uint32_t{0});
    default: return visit(uint64_t{0});
  }
}

/// Reads one part of some elements of a node that is stored, a constant or positions.
inline void load_words(const Node& node, const TinyPositions& at, int part, uint64_t* words) {
  const DType dtype = part_dtype(node.dtype);
  if (node.kind != Node::Kind::stored) {
    for (int i = 0; i < at.size(); ++i)
      words[i] = extend(node.kind == Node::Kind::constant ? node.value.bits : at[i], dtype);
    return;
  }
  const auto* const memory = static_cast<const std::byte*>(node.buffer->memory());
  const int parts = part_count(node.dtype);
  with_part_type(dtype, [&](auto bits) {
    for (int i = 0; i < at.size(); ++i) {
      std::memcpy(&bits, memory + ((node.offset + at[i]) * parts + part) * sizeof bits, sizeof bits);
      // Another library may keep any byte for true.
      words[i] = dtype == bool_ ? static_cast<uint64_t>(bits != 0) : extend(bits, dtype);
    }
  });
}

/// The positions count from the start of the buffer.
inline void store_words(const runtime::Buffer& buffer, DType dtype, const TinyPositions& at, int part,
                        const uint64_t* words) {
  auto* const memory = static_cast<std::byte*>(buffer.memory());
  const int parts = part_count(dtype);
  with_part_type(dtype, [&](auto bits) {
    for (int i = 0; i < at.size(); ++i) {
      bits = static_cast<decltype(bits)>(words[i]);
      std::memcpy(memory + (at[i] * parts + part) * sizeof bits, &bits, sizeof bits);
    }
  });
}

}  // namespace isobit::graph

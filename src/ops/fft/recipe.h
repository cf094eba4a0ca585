#pragma once

// The operations of a transform, which follow from its length alone. How they are divided among launches and threads is
// decided in plan.cpp, and changes no bit.

#include <algorithm>
#include <vector>

#include "base/integers.h"

namespace isobit::fft {

/// One transform along one axis. The real side of a real transform has `length` elements.
struct Transform {
  int64_t length;
  bool is_real;
  bool is_inverse;

  int64_t input_size() const { return is_real && is_inverse ? length / 2 + 1 : length; }
  int64_t output_size() const { return is_real && !is_inverse ? length / 2 + 1 : length; }
  /// Whether two real elements are taken as the parts of a complex one, which halves the work.
  bool has_pairs() const { return is_real && length % 2 == 0; }
};

/// The largest product of radices that a thread takes at once. A prime above it is a loop over memory.
inline constexpr int largest_pile = 16;

/// Deals the prime factors of `size` into piles, and gives the product of each.
std::vector<int> piles_of(int64_t size);
/// The radices of a pile, in the order of their stages.
std::vector<int> radices_of(int pile);

/// Gives each element of a sequence from one or two elements of the sequence before it.
struct Map {
  enum class Kind : std::uint8_t {
    swap,      // exchanges the parts, which turns a forward transform into an inverse one
    scale,     // multiplies by the norm's factor
    filter,    // multiplies each element by a table's
    chirp,     // does so to the first `size`, and gives zeros from there on
    separate,  // from the transform of `size` pairs to the half spectrum of their parts, doubled
    combine,   // the reverse
    mirror,    // from a half spectrum to the whole one of `size` elements
  };

  Kind kind;
  int64_t size = 0;
  /// Where its numbers start in the table. For `scale`, it is which of the pass's factors to take.
  int64_t table = 0;

  bool needs_position() const { return kind > Kind::scale; }
  bool reads_elsewhere() const { return kind > Kind::chirp; }
};
using Maps = std::vector<Map>;
inline bool needs_position(const Maps& maps) { return std::ranges::any_of(maps, &Map::needs_position); }

/// A transform is some maps around one complex forward transform, the *core*, or around two for Bluestein's method.
struct Recipe {
  explicit Recipe(const Transform& transform);

  int cores() const { return length(maps) - 1; }
  bool is_convolution() const { return complex_size != core_size; }

  /// The size of the complex transform, and that of the core that computes it.
  int64_t complex_size;
  int64_t core_size;
  std::vector<int> piles;
  /// The maps before each core, and then those after the last.
  std::vector<Maps> maps;
  /// The number of complex elements, or of pairs, in the result.
  int64_t outputs;
  /// Whether the input is read as pairs, and the number of complex elements or pairs in it.
  bool takes_pairs;
  int64_t inputs;

  /// The starts of the parts of the table, which holds complex numbers. It begins with the twiddles: a stage that joins
  /// transforms of size L has that of input j and frequency k at j · L + k.
  struct Table {
    /// The roots of each pile that is a loop. The other piles have none.
    std::vector<int64_t> roots{};
    int64_t chirp = 0;
    int64_t filter = 0;
    /// The roots that `separate` and `combine` use.
    int64_t real_roots = 0;
    int64_t size = 0;
  } table;
};

}  // namespace isobit::fft

#include "ops/fft/recipe.h"

#include <algorithm>
#include <functional>
#include <optional>

namespace isobit::fft {
namespace {

/// A stage of prime radix p costs some p operations an element. Up to here that is within a few times the cost of a
/// convolution, whose error is about twice as large.
constexpr int largest_prime = 251;

/// From the largest down. There are none if one is too large for a stage.
std::optional<std::vector<int>> small_factors(int64_t size) {
  std::vector<int> factors;
  for (int divisor = 2; divisor <= largest_prime && size > 1; ++divisor) {
    for (; size % divisor == 0; size /= divisor) factors.insert(factors.begin(), divisor);
  }
  return size == 1 ? std::optional(factors) : std::nullopt;
}

/// The least 2^k, 3 · 2^k or 5 · 2^k in which a convolution does not wrap round.
int64_t convolution_size(int64_t size) {
  const auto with_factor = [&](int64_t odd) { return odd * ceil_pow2(ceil_div(2 * size - 1, odd)); };
  return std::min({with_factor(1), with_factor(3), with_factor(5)});
}

}  // namespace

std::vector<int> piles_of(int64_t size) {
  const std::vector<int> factors = small_factors(size).value_or(std::vector<int>());
  for (int count = 1;; ++count) {
    std::vector<int> piles(count, 1);
    const auto deal = [&](int factor) {
      int& least = *std::ranges::min_element(piles);
      least *= factor;
      return least == factor || least <= largest_pile;
    };
    if (!std::ranges::all_of(factors, deal)) continue;
    std::ranges::sort(piles, std::greater());
    return piles;
  }
}

std::vector<int> radices_of(int pile) {
  std::vector<int> radices;
  for (; pile % 4 == 0; pile /= 4) radices.push_back(4);
  for (const int factor : small_factors(pile).value_or(std::vector<int>())) radices.push_back(factor);
  return radices;
}

Recipe::Recipe(const Transform& transform)
    : complex_size(transform.has_pairs() ? transform.length / 2 : transform.length),
      core_size(small_factors(complex_size) ? complex_size : convolution_size(complex_size)),
      piles(piles_of(core_size)),
      maps(1),
      outputs(transform.is_inverse ? complex_size : transform.output_size()),
      takes_pairs(transform.has_pairs() && !transform.is_inverse),
      inputs(takes_pairs ? complex_size : transform.input_size()) {
  using enum Map::Kind;
  const auto reserve = [&](bool is_needed, int64_t count) {
    const int64_t start = table.size;
    if (is_needed) table.size += count;
    return start;
  };
  reserve(true, core_size);
  for (const int pile : piles) table.roots.push_back(reserve(pile > largest_pile, pile));
  table.chirp = reserve(is_convolution(), complex_size);
  table.filter = reserve(is_convolution(), core_size);
  table.real_roots = reserve(transform.has_pairs(), complex_size + 1);

  const auto add = [&](const Map& map) { maps.back().push_back(map); };
  if (transform.is_inverse) {
    if (transform.is_real) add({transform.has_pairs() ? combine : mirror, complex_size, table.real_roots});
    add({swap});
  }
  if (is_convolution()) {
    add({chirp, complex_size, table.chirp});
    maps.push_back({{filter, core_size, table.filter}, {swap}});
    maps.push_back({{swap}, {chirp, complex_size, table.chirp}});
  } else {
    maps.emplace_back();
  }
  if (transform.is_inverse) add({swap});
  if (takes_pairs) add({separate, complex_size, table.real_roots});
  add({scale});
}

}  // namespace isobit::fft

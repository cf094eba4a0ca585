#include "ops/fft/table.h"

#include <algorithm>
#include <climits>
#include <complex>
#include <list>
#include <tuple>

#include "base/platform.h"
#include "driver/thread_pool.h"
#include "isobit/fft.h"
#include "ops/arguments.h"
#include "ops/fft/roots.h"
#include "runtime/replay/tape.h"

namespace isobit::fft {
namespace {

/// Sets element i to the root of this order that has the power `power(i)`.
template <class Part>
void fill_with_roots(std::span<std::complex<Part>> elements, int64_t order, const auto& power) {
  constexpr int64_t chunk = 1 << 14;
  const Roots roots(order);
  driver::parallel_for(ceil_div(std::ssize(elements), chunk), runtime::current_options().threads.value_or(INT_MAX),
                       [&](int64_t first, int64_t last) {
                         const platform::DefaultFloatMode float_mode;
                         for (int64_t i = first * chunk; i < std::min(last * chunk, std::ssize(elements)); ++i) {
                           const auto [real, imag] = roots(power(i), sizeof(Part) == 4 ? float32 : float64);
                           elements[i] = {static_cast<Part>(real), static_cast<Part>(imag)};
                         }
                       });
}

template <class Part>
void fill_with_chirp(std::span<std::complex<Part>> chirp) {
  const int64_t order = 2 * std::ssize(chirp);
  fill_with_roots(chirp, order, [&](int64_t j) { return static_cast<int64_t>(__int128{j} * j % order); });
}

/// The spectrum of what Bluestein's method convolves with. It is computed in float64 and on the CPU, whatever it is
/// for.
template <class Part>
void fill_with_filter(std::span<std::complex<Part>> filter, int64_t chirp_size) {
  std::vector<std::complex<double>> taps(filter.size());
  fill_with_chirp(std::span(taps).first(chirp_size));
  for (int64_t j = 0; j < chirp_size; ++j) taps[(taps.size() - j) % taps.size()] = taps[j] = conj(taps[j]);
  const runtime::Tape::Scope untraced(nullptr);
  const Array spectrum =
      fft(from_bytes(as_bytes(std::span(taps)), {std::ssize(taps)}, complex128, "cpu"), {.norm = Norm::forward});
  const HostView stored = spectrum.to_host(Order::row_major);
  const platform::DefaultFloatMode float_mode;
  const auto* const computed = static_cast<const std::complex<double>*>(stored.data.get());
  // The exact spectrum is symmetric, so the mean of the two halves is more accurate than either.
  for (std::size_t k = 0; k < filter.size(); ++k)
    filter[k] = std::complex<Part>((computed[k] + computed[(filter.size() - k) % filter.size()]) * 0.5);
}

template <class Part>
std::shared_ptr<runtime::Buffer> make_table(const Recipe& recipe, runtime::Device& device) {
  require<OutOfMemoryError>(recipe.table.size <= device.capacity() / int64_t{2 * sizeof(Part)},
                            "fft: the table for a transform of {} elements does not fit on {}; transform fewer at once",
                            recipe.complex_size, device.name());
  std::vector<std::complex<Part>> numbers(recipe.table.size);
  const auto part = [&](int64_t start, int64_t count) { return std::span(numbers).subspan(start, count); };
  int64_t span = 1;
  for (int i = 0; i < length(recipe.piles); ++i) {
    const int pile = recipe.piles[i];
    for (const int radix : radices_of(pile)) {
      fill_with_roots(part(span, span * (radix - 1)), span * radix,
                      [&](int64_t at) { return (at / span + 1) * (at % span); });
      span *= radix;
    }
    if (pile > largest_pile) fill_with_roots(part(recipe.table.roots[i], pile), pile, std::identity());
  }
  if (recipe.is_convolution()) {
    fill_with_chirp(part(recipe.table.chirp, recipe.complex_size));
    fill_with_filter(part(recipe.table.filter, recipe.core_size), recipe.complex_size);
  }
  fill_with_roots(std::span(numbers).subspan(recipe.table.real_roots), 2 * recipe.complex_size, std::identity());
  return device.upload(as_bytes(std::span(numbers)), *runtime::current_stream(device));
}

struct KeptTable {
  /// A transform and its inverse share a table.
  std::tuple<const runtime::Device*, DType, int64_t, bool> key;
  int64_t bytes;
  std::shared_ptr<runtime::ReplayBuffers> held;
};

/// The latest few always stay, since a loop over one huge transform needs its tables most.
void forget_old(std::list<KeptTable>& recent) {
  constexpr int fewest = 4;
  constexpr int most = 64;
  constexpr int64_t most_bytes = 64 << 20;
  int count = 0;
  int64_t bytes = 0;
  recent.remove_if([&](const KeptTable& table) {
    bytes += table.bytes;
    return ++count > (bytes > most_bytes ? fewest : most);
  });
}

}  // namespace

Array table_of(const Transform& transform, DType dtype, const Device& device) {
  thread_local std::list<KeptTable> recent;
  runtime::Device& owner = device.impl();
  const decltype(KeptTable::key) key{&owner, dtype, transform.length, transform.has_pairs()};
  std::shared_ptr<runtime::Buffer> buffer;
  if (const auto found = std::ranges::find(recent, key, &KeptTable::key); found != recent.end()) {
    const auto held = owner.lock();
    if (found->held->buffers.empty()) {
      recent.erase(found);
    } else {
      buffer = found->held->buffers[0];
      recent.splice(recent.begin(), recent, found);
    }
  }
  if (buffer == nullptr) {
    const Recipe recipe(transform);
    buffer = dtype == complex64 ? make_table<float>(recipe, owner) : make_table<double>(recipe, owner);
    const auto held = owner.lock();
    recent.push_front({key, buffer->bytes(), owner.create_replay_buffers()});
    recent.front().held->buffers = {buffer};
    forget_old(recent);
  }
  const int64_t size = buffer->bytes() / itemsize(dtype);
  return Array(graph::stored(std::move(buffer), 0, size, dtype, layout::View::row_major({size}), owner));
}

}  // namespace isobit::fft

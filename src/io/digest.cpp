
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "base/check.h"
#include "base/text.h"
#include "isobit/array.h"

// SHA-256, as FIPS 180-4 defines it. No header-only library of it is widely packaged, and a compiled one would be a
// dependency of every program that links isobit. Python has hashlib, which is faster.
namespace isobit {
namespace {

using Sha256State = std::array<std::uint32_t, 8>;
constexpr std::size_t sha256_block = 64;

/// The first 32 bits of the fractions of the square or cube roots of the first primes.
template <std::size_t count>
constexpr std::array<std::uint32_t, count> roots_of_primes(int degree) {
  std::array<std::uint32_t, count> fractions{};
  for (std::size_t found = 0, n = 2; found < count; ++n) {
    std::size_t divisor = 2;
    while (n % divisor != 0) ++divisor;
    if (divisor < n) continue;
    __int128 root = 0;
    for (__int128 bit = __int128{1} << 35; bit > 0; bit /= 2) {
      const __int128 tried = root + bit;
      if (tried * tried * (degree == 3 ? tried : 1) <= __int128{n} << (32 * degree)) root = tried;
    }
    fractions[found++] = static_cast<std::uint32_t>(root);
  }
  return fractions;
}

void compress_block(Sha256State& state, std::span<const std::uint8_t> block) {
  using std::rotr;
  static constexpr auto constants = roots_of_primes<64>(3);
  std::array<std::uint32_t, 64> w{};
  for (std::size_t i = 0; i < sha256_block; ++i) w[i / 4] = w[i / 4] << 8 | block[i];
  for (std::size_t i = 16; i < w.size(); ++i) {
    const std::uint32_t far = w[i - 15];
    const std::uint32_t near = w[i - 2];
    w[i] = w[i - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ far >> 3) + w[i - 7] +
           (rotr(near, 17) ^ rotr(near, 19) ^ near >> 10);
  }
  Sha256State words = state;
  for (std::size_t i = 0; i < w.size(); ++i) {
    const auto [a, b, c, d, e, f, g, h] = words;
    const std::uint32_t t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + constants[i] + w[i];
    const std::uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    words = {t1 + t2, a, b, c, d + t1, e, f, g};
  }
  for (std::size_t i = 0; i < state.size(); ++i) state[i] += words[i];
}

std::string sha256(std::span<const std::uint8_t> bytes) {
  Sha256State state = roots_of_primes<8>(2);
  const std::uint64_t bits = 8 * bytes.size();
  for (; bytes.size() >= sha256_block; bytes = bytes.subspan(sha256_block)) compress_block(state, bytes);

  // The rest is followed by a set bit, by zeros, and by the length in the last 8 bytes of a block.
  std::vector<std::uint8_t> tail(bytes.begin(), bytes.end());
  tail.push_back(0x80);
  while (tail.size() % sha256_block != sha256_block - sizeof bits) tail.push_back(0);
  for (int shift = 56; shift >= 0; shift -= 8) tail.push_back(static_cast<std::uint8_t>(bits >> shift));
  for (std::size_t at = 0; at < tail.size(); at += sha256_block) compress_block(state, std::span(tail).subspan(at));
  return join(state, "", [](std::uint32_t word) { return fmt::format("{:08x}", word); });
}

}  // namespace

std::string digest(const Array& x) {
  const HostView host = x.to_host(Order::row_major);
  return sha256(
      {static_cast<const std::uint8_t*>(host.data.get()), static_cast<std::size_t>(x.size() * itemsize(x.dtype()))});
}

}  // namespace isobit

#include "block/fields.h"

namespace isobit::block {
namespace {

using ir::Address;
using ir::Value;

/// Part 0 or 1 of each number.
Address one_part(Address address, int part) {
  address.index = address.index * 2 + part;
  if (address.stride.exists()) address.stride = address.stride * 2;
  return address;
}

/// Both parts of contiguous numbers.
Address both_parts(Address address) {
  address.index = address.index * 2;
  if (address.is_counted()) address.guard = address.guard * 2;
  return address;
}

/// Whether all the parts fit in 16 bytes, which every device moves at once.
bool fits_one_access(DType part, int lanes) { return 2 * lanes * itemsize(part) <= 16; }

/// A lone number is always aligned to its size.
Address one_access(Address address, int lanes) {
  address.hints.aligned = address.hints.aligned || lanes == 1;
  return both_parts(address);
}

auto for_each_lane(int lanes, const auto& f) {
  std::vector<decltype(f(0))> results(lanes);
  for (int lane = 0; lane < lanes; ++lane) results[lane] = f(lane);
  return results;
}

}  // namespace

math::Number load_interleaved(ir::Builder& builder, const Address& address, int lanes) {
  if (address.stride.exists() || address.is_lanewise()) {
    return {builder.load(one_part(address, 0), lanes), builder.load(one_part(address, 1), lanes)};
  }
  if (fits_one_access(builder.kernel().memories[address.memory].dtype, lanes)) {
    const Value parts = builder.load(one_access(address, lanes), 2 * lanes);
    const auto gather = [&](int part) {
      return pack(for_each_lane(lanes, [&](int lane) { return extract(parts, 2 * lane + part); }));
    };
    return {gather(0), gather(1)};
  }
  const Value first = builder.load(both_parts(address), lanes);
  const Value second = builder.load(both_parts(address).from_lane(lanes), lanes);
  const auto unzip = [&](int part) {
    return shuffle(first, second, for_each_lane(lanes, [&](int lane) { return 2 * lane + part; }));
  };
  return {unzip(0), unzip(1)};
}

void store_interleaved(ir::Builder& builder, const Address& address, const math::Number& value) {
  const int lanes = value.real.lanes();
  if (address.stride.exists() || address.is_lanewise()) {
    builder.store(one_part(address, 0), value.real);
    builder.store(one_part(address, 1), value.imag);
  } else if (fits_one_access(value.real.dtype(), lanes)) {
    const auto part_at = [&](int place) { return extract(place % 2 == 0 ? value.real : value.imag, place / 2); };
    builder.store(one_access(address, lanes), pack(for_each_lane(2 * lanes, part_at)));
  } else {
    for (const int skipped : {0, lanes}) {
      const auto source = [&](int lane) { return (skipped + lane) / 2 + lane % 2 * lanes; };
      builder.store(both_parts(address).from_lane(skipped),
                    shuffle(value.real, value.imag, for_each_lane(lanes, source)));
    }
  }
}

math::Number load_number(ir::Builder& builder, const Address& address, DType dtype, int lanes) {
  return is_complex(dtype) ? load_interleaved(builder, address, lanes)
                           : math::Number{math::cast(builder.load(address, lanes), dtype)};
}

void store_number(ir::Builder& builder, const Address& address, const math::Number& value) {
  if (value.is_complex()) return store_interleaved(builder, address, value);
  builder.store(address, math::cast(value.real, stored_dtype(value.real.dtype())));
}

}  // namespace isobit::block

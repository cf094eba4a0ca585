#include <numeric>

#include "base/check.h"
#include "layout/placement.h"

namespace isobit::tile {

TileMap::TileMap(int64_t n, int64_t itemsize, int64_t threads_per_row, int64_t loads_per_thread,
                 const TileMapOptions& options)
    : lanes(std::min(threads_per_row, options.warp_size)), loads(loads_per_thread) {
  const auto is_power_up_to = [](int64_t count, int64_t most) {
    return count > 0 && count <= most && count == floor_pow2(count);
  };
  require(n > 0 && loads > 0 && loads <= 65536, "TileMap: needs N above 0 and 1 to 65,536 loads, not {} and {}", n,
          loads);
  require(is_power_up_to(itemsize, 16), "TileMap: an item has 1, 2, 4, 8 or 16 bytes, not {}", itemsize);
  require(is_power_up_to(options.warp_size, 64), "TileMap: a warp is a power of two up to 64, not {}",
          options.warp_size);
  require(threads_per_row == 1 || (is_power_up_to(threads_per_row, 1024) && threads_per_row >= options.warp_size),
          "TileMap: threads_per_row is 1, or a power of two of whole warps of {} up to 1,024 threads, not {}",
          options.warp_size, threads_per_row);
  vec = options.vec.value_or(std::gcd(n, 16 / itemsize));
  require(is_power_up_to(vec, 64), "TileMap: vec is a power of two up to 64, not {}", vec);

  warps = threads_per_row / lanes;
  const int64_t per_warp = lanes * vec;
  strides = options.warp_major ? Strides{vec, per_warp * loads, per_warp} : Strides{vec, per_warp, per_warp * warps};
  const int64_t covered = vec * loads * threads_per_row;
  exact = options.exact.value_or(covered == n);
  require(!exact || covered == n, "TileMap: the loads cover {} columns of {}, so they are not exact; leave exact out",
          covered, n);
  wide_ok = n % vec == 0;
  alignment = wide_ok ? vec * itemsize : itemsize;
}

int64_t TileMap::col_base(int64_t lane, int64_t warp, int64_t load) const {
  require<IndexError>(lane >= 0 && lane < lanes && warp >= 0 && warp < warps && load >= 0 && load < loads,
                      "col_base: lane {}, warp {} and load {} do not lie below {}, {} and {}", lane, warp, load, lanes,
                      warps, loads);
  return lane * strides[0] + warp * strides[1] + load * strides[2];
}

Layout TileMap::layout() const {
  layout::check_powers_of_two("TileMap.layout", "(vec, lanes, warps, loads)", {vec, lanes, warps, loads});
  return to_layout(layout::Dealer({vec * lanes * warps * loads}).row(0, *this).finish(), static_cast<int>(lanes));
}

}  // namespace isobit::tile

#include "block/staging.h"

#include <utility>

#include "math/cast.h"

namespace isobit::block {

Staging::Staging(const Group& group, Vectors slots, const Fields& model, int page_size, int start)
    : group_(group), slots_(std::move(slots)), page_size_(page_size) {
  for (const Value field : model) {
    dtypes_.push_back(field.dtype());
    starts_.push_back(start);
    start += static_cast<int>(round_up(page_size * itemsize(field.dtype()), 16));
  }
}

int Staging::element_bytes(const Fields& model) {
  int bytes = 0;
  for (const Value field : model) bytes += itemsize(field.dtype());
  return bytes;
}

std::vector<Staging::Run> Staging::runs(const Placement& placement, int page) const {
  Vectors registers = placement.registers;
  Vectors threads = placement.threads;
  for (Vectors* vectors : {&registers, &threads}) {
    for (Vector& vector : *vectors) vector = layout::combination(slots_, vector);
  }
  // A register bit joins the run if it is the next bit of the slot, and nothing else touches that bit.
  const int most = std::min(page_size_, 16 / itemsize(std::ranges::max(dtypes_, {}, itemsize)));
  Vectors within_run;
  for (Vector step = 1; std::cmp_less(step, most); step *= 2) {
    const auto found = std::ranges::find(registers, step);
    const auto touches = [&](Vector vector) { return (vector & step) != 0; };
    if (found == registers.end() || std::ranges::count_if(layout::joined(registers, threads), touches) > 1) break;
    within_run.push_back(1U << (found - registers.begin()));
  }

  const ThreadBits base = group_.combination(threads);
  const Vector page_bits = -page_size_;
  const Vector page_start = page * page_size_;
  std::vector<Run> all;
  for (int first = 0; first < placement.register_count(); ++first) {
    const Vector own = layout::combination(registers, first) ^ page_start;
    if ((first & layout::support(within_run)) != 0 || (own & page_bits & ~base.support) != 0) continue;
    Run& run = all.emplace_back(Run{{}, base.flipped(own), {}});
    if ((base.support & page_bits) != 0) run.is_on_page = run.slot < page_size_;
    for (int lane = 0; lane < 1 << length(within_run); ++lane) {
      run.registers.push_back(first | static_cast<int>(layout::combination(within_run, lane)));
    }
  }
  return all;
}

ir::Address Staging::address(int field, Value slot, Value guard) const {
  return {.memory = group_.shared_memory(),
          .index = slot * itemsize(dtypes_[field]) + starts_[field],
          .guard = guard,
          .hints = {.aligned = true}};
}

void Staging::write(const Tile& tile, int page) const {
  const Value is_first = group_.is_first_holder(tile.placement);
  for (const Run& run : runs(tile.placement, page)) {
    for (int field = 0; field < length(dtypes_); ++field) {
      std::vector<Value> lanes;
      lanes.reserve(run.registers.size());
      for (const int number : run.registers) {
        lanes.push_back(math::cast(tile.registers[number][field], stored_dtype(dtypes_[field])));
      }
      group_.builder().store(address(field, run.slot, both(is_first, run.is_on_page)), pack(lanes));
    }
  }
}

void Staging::read(Tile& tile, int page, Value guard) const {
  for (const Run& run : runs(tile.placement, page)) {
    for (int field = 0; field < length(dtypes_); ++field) {
      const Value loaded = group_.builder().load_as({stored_dtype(dtypes_[field]), length(run.registers)},
                                                    address(field, run.slot, both(guard, run.is_on_page)));
      for (int lane = 0; lane < loaded.lanes(); ++lane) {
        Value& held = tile.registers[run.registers[lane]][field];
        const Value fresh = math::cast(extract(loaded, lane), dtypes_[field]);
        held = run.is_on_page.exists() ? select(run.is_on_page, fresh, held) : fresh;
      }
    }
  }
}

}  // namespace isobit::block

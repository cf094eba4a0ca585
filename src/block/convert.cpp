#include <optional>
#include <utility>

#include "block/tile.h"
#include "layout/view.h"
#include "math/number.h"

namespace isobit::block {
namespace {

std::optional<Tile> renamed(const Tile& tile, const Placement& to) {
  if (to.threads != tile.placement.threads) return std::nullopt;
  const layout::Span own(tile.placement.registers);
  Tile result{to};
  for (int number = 0; number < to.register_count(); ++number) {
    const auto source = own.solve(layout::combination(to.registers, number));
    if (!source) return std::nullopt;
    result.registers.push_back(tile.registers[*source]);
  }
  return result;
}

/// Slots in which both sides move wide runs, and neighbouring threads touch different banks.
Vectors choose_slots(const Placement& from, const Placement& to, int item_bytes) {
  constexpr int bank_row_bytes = 128;
  Vectors common;
  for (const Vector vector : from.registers) {
    if (item_bytes << length(common) < 16 && std::ranges::count(to.registers, vector) > 0) common.push_back(vector);
  }
  // Basis vector i gets slot 2^i.
  Vectors basis = layout::independent(layout::joined(common, layout::joined(from.threads, from.registers)));
  const int banks_end = std::min(floor_log2(bank_row_bytes / item_bytes), length(basis));
  const int lanes = std::min(banks_end - length(common), length(to.threads));
  const Vectors readers(to.threads.begin(), to.threads.begin() + lanes);
  int spare = length(common);
  for (int high = banks_end; high < length(basis); ++high) {
    if (std::ranges::count(readers, basis[high]) == 0) continue;
    while (spare < banks_end && std::ranges::count(readers, basis[spare]) > 0) ++spare;
    if (spare < banks_end) basis[high] ^= basis[spare++];
  }
  const layout::Span span(basis);
  Vectors slots(basis.size());
  for (int bit = 0; bit < length(slots); ++bit) slots[bit] = static_cast<Vector>(*span.solve(1U << bit));
  return slots;
}

}  // namespace

Tile Tile::zeros(Placement placement, const Fields& model) {
  const int count = placement.register_count();
  return {std::move(placement), std::vector(count, per_field([](Value field) { return field.like_bits(0); }, model))};
}

Tile convert_layout(Group& group, const Tile& tile, const Placement& to, Holders holders) {
  if (std::optional<Tile> result = renamed(tile, to)) return *std::move(result);
  const Tile source = *renamed(tile, tile.placement.without_repeats());
  const Fields& model = tile.registers[0];
  Tile result = Tile::zeros(to.without_repeats(), model);

  const int64_t size = layout::element_count(to.shape);
  const int bytes = Staging::element_bytes(model);
  const auto page_size = static_cast<int>(std::min(size, floor_pow2(plain_shared_bytes / bytes)));
  const Vectors slots = choose_slots(source.placement, result.placement, itemsize(model[0].dtype()));
  const Value guard = holders == Holders::first ? group.is_first_holder(to) : Value();
  for (int page = 0; page < size / page_size; ++page) {
    const Staging staging(group, slots, model, page_size, group.reserve(std::max(page_size, 16) * bytes));
    staging.write(source, page);
    group.builder().barrier();
    staging.read(result, page, guard);
  }
  return *renamed(result, to);
}

void for_each_page(Group& group, const Tile& tile, const std::function<void(const Staging&, int, int)>& visit) {
  const Tile source = *renamed(tile, tile.placement.without_repeats());
  const int64_t size = layout::element_count(tile.placement.shape);
  const int bytes = Staging::element_bytes(tile.registers[0]);
  const auto page_size = static_cast<int>(std::min(size, floor_pow2(plain_shared_bytes / bytes)));
  Vectors slots(floor_log2(size));
  for (int bit = 0; bit < length(slots); ++bit) slots[bit] = 1U << bit;
  for (int page = 0; page < size / page_size; ++page) {
    const Staging staging(group, slots, tile.registers[0], page_size, group.reserve(std::max(page_size, 16) * bytes));
    staging.write(source, page);
    group.builder().barrier();
    visit(staging, page * page_size, page_size);
  }
}

Tile take(Group& group, const Tile& tile, const Tile& positions) {
  Tile result = Tile::zeros(positions.placement, tile.registers[0]);
  for_each_page(group, tile, [&](const Staging& page, int first, int size) {
    for (int number = 0; number < length(result.registers); ++number) {
      const Value position = positions.registers[number][0];
      const Fields found = page.at(position & (size - 1));
      result.registers[number] = first == 0 ? found : choose(position >= first, found, result.registers[number]);
    }
  });
  return result;
}

Tile extract_slice(const Group& group, const Tile& tile, const Shape& offsets, const Placement& slice) {
  const Placement& source = tile.placement;
  const Vectors positions = layout::within(slice, source.shape).registers;
  const ThreadBits base = group.combination(source.threads);
  Tile result{slice};
  for (const std::vector<int>& choices : layout::slice_sources(source, offsets, slice)) {
    Fields picked = tile.registers[choices[0]];
    for (const int choice : std::span(choices).subspan(1)) {
      const Value wanted =
          base.flipped(layout::combination(positions, result.registers.size())) + layout::pack(source.shape, offsets);
      const Value is_it = wanted == base.flipped(layout::combination(source.registers, choice));
      picked = per_field([&](Value a, Value b) { return select(is_it, a, b); }, tile.registers[choice], picked);
    }
    result.registers.push_back(picked);
  }
  return result;
}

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

Fields Staging::at(Value slot) const {
  Fields element(dtypes_.size());
  for (int field = 0; field < length(element); ++field) {
    const DType dtype = dtypes_[field];
    element[field] = math::cast(group_.builder().load_as({stored_dtype(dtype)}, address(field, slot, {})), dtype);
  }
  return element;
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

#include "ops/attention/kernels/tensor.h"

#include <cmath>

#include "math/floats.h"

namespace isobit::ops::attention {

using block::SharedTile;
using mma::Panel;

TensorTile::TensorTile(const Pass& pass, const TensorForm& form, int operand_count)
    : pass_(pass),
      form_(form),
      builder_(pass.builder),
      dtype_(form.instruction->dtype),
      group_(builder_, 1),
      warps_(builder_, 1, form.instruction->is_async() ? builder_.warp_id() * builder_.target.warp_size : Value()),
      panels_(builder_.declare({.space = ir::Memory::Space::shared, .dtype = dtype_, .is_dynamic = true})),
      findings_(builder_.scratch(uint32, 1)) {
  builder_.leave_room_for(form.resident_groups);
  if (builder_.target.can_start_early) builder_.start_early();
  for (int which = 0; which < operand_count; ++which) load_rows(which);
  builder_.store({findings_, pass.number(0), {}, builder_.thread() == 0}, builder_.constant({uint32}, 0));
  if (form.copies_boxes()) {
    landings_.emplace(builder_, form.stages);
    for (const int which : {0, 1})
      builder_.declare_map({pass.column_operand(which).memory, 4, block_columns, form.maps[which]});
  }
  const Fields numbers = group_.indices(placement(Panel::piece), 0);
  for (int number = 0; number < length(numbers) && !is_repeat(number); number += 2) {
    row_numbers_.push_back(numbers[number]);
    rows_.push_back(pass.row(numbers[number]));
    spans_.push_back(pass.span(rows_.back()));
  }
}

Value TensorTile::across_row(Value x, Value (*combine)(ir::Input, ir::Input)) {
  for (const int distance : {1, 2}) x = combine(x, exchange(x, distance));
  return x;
}

SharedTile TensorTile::allocate(const block::SharedLayout& layout) {
  const int start = builder_.kernel().memories[panels_].size;
  builder_.grow(panels_, start + layout.size());
  return {layout, panels_, pass_.number(start)};
}

void TensorTile::load_rows(int which) {
  constexpr int pieces = Panel::side / Panel::piece;
  std::vector<SharedTile>& panels = row_panels_.emplace_back();
  const int count = form_.has_few_rows ? TensorForm::few_rows : form_.rows;
  while (length(panels) * Panel::side < pass_.geometry.sizes[which])
    panels.push_back(allocate(block::panel_layout(dtype_, count, false)));
  const auto [first_line, piece] = block::divide(builder_.thread(), pieces);
  const auto load = [&] {
    for (int lines = 0; lines < count; lines += form_.threads / pieces) {
      const Pass::Row row = pass_.row(first_line + lines);
      for (int panel = 0; panel < length(panels); ++panel) {
        const ir::Address from = pass_.of_row(which, row, piece * Panel::piece + panel * Panel::side, Panel::piece);
        const ir::Address to = panels[panel].address(Panel::place(first_line + lines, piece * Panel::piece, false));
        pass_.geometry.is_even ? builder_.copy_async(to, from) : builder_.store(to, builder_.load(from, Panel::piece));
      }
    }
  };
  form_.has_few_rows ? builder_.if_then(first_line < count, load) : load();
  builder_.commit_copies();
}

block::Loader TensorTile::loader(int which, const Pass::Sequence& sequence) const {
  const auto locate = [this, sequence, which](Value along, Value column, Value first) {
    return pass_.of_column(which, sequence, sequence.begin + first + column, along, Panel::piece);
  };
  const block::SharedLayout layout =
      block::panel_layout(dtype_, TensorForm::width_of(pass_.geometry.sizes[which]), true);
  if (!form_.copies_boxes()) return {layout, Panel::piece, true, locate, pass_.geometry.is_even};
  // An axis that repeats one matrix has a size of 1 in the map.
  const auto within = [&](int axis, Value index) {
    return min(index, builder_.argument({form_.maps[which] + 1 + axis}, int32) - 1);
  };
  const auto copy = [this, which, begin = sequence.begin, head = within(2, pass_.head()),
                     outer = within(3, pass_.sequence())](const SharedTile& to, Value first,
                                                          const ir::Address& mbarrier) {
    for (int along = 0; along < to.layout.side; along += Panel::side) {
      builder_.copy_box(to.address(pass_.number(along * block_columns)), which,
                        std::array{pass_.number(along), begin + first, head, outer}, mbarrier, false);
    }
  };
  return {layout, Panel::piece, true, locate, false, copy};
}

block::Pipeline TensorTile::stream(const Pass::Sequence& sequence, const std::vector<Strided>& numbers) {
  std::vector loaders{loader(0, sequence), loader(1, sequence)};
  for (const Strided& x : numbers) {
    const auto locate = [this, sequence, x](Value /*along*/, Value column, Value first) {
      return pass_.of_query(x, sequence, sequence.begin + first + column);
    };
    loaders.push_back({{builder_.kernel().memories[x.memory].dtype, 1, block_columns, false}, 1, false, locate});
  }
  block::Pipeline pipeline(builder_, std::move(loaders),
                           {.stages = form_.stages,
                            .feeds_async_mmas = form_.instruction->is_async(),
                            .leaves_mmas_running = false,
                            .is_dynamic = true,
                            .memory = panels_,
                            .landings = landings_ ? &*landings_ : nullptr,
                            .end = sequence.any.stop - sequence.begin});
  // Otherwise the first step does this for the rows' operands.
  if (form_.holds_rows || landings_) {
    builder_.wait_copies(0);
    if (form_.instruction->is_async()) builder_.fence_stores();
  }
  if (form_.holds_rows) {
    builder_.barrier();
    for (const std::vector<SharedTile>& panels : row_panels_) {
      held_.emplace_back();
      for (const SharedTile& panel : panels)
        held_.back().push_back(block::RegisterTile::loaded(group_, placement(Panel::side), panel));
    }
  }
  return pipeline;
}

block::Mma TensorTile::accumulators(int width, mma::Left left) const {
  const block::Placement own = placement(width);
  return {warps_, plan_mma(form_.instructions, pass_.formula.order, own, Panel::side, left),
          Fields(own.register_count(), pass_.real(0))};
}

block::Mma TensorTile::sums(int width) const {
  block::Mma chain = accumulators(width, mma::Left::registers);
  chain.wait();
  return chain;
}

block::Mma TensorTile::first_product(int which, const SharedTile& columns) const {
  block::Mma chain = accumulators(block_columns, form_.holds_rows ? mma::Left::registers : mma::Left::shared);
  chain.expect_zeros();
  for (int panel = 0; panel < length(row_panels_[which]); ++panel) {
    const SharedTile right{block::panel_layout(dtype_, block_columns, false), panels_,
                           columns.start + panel * Panel::side * block_columns};
    const int depth = std::min(pass_.geometry.sizes[which] - panel * Panel::side, Panel::side);
    const auto whole = static_cast<int>(round_up(depth, form_.instruction->shape.k));
    form_.holds_rows ? chain.add(held_[which][panel], right, whole)
                     : chain.add(row_panels_[which][panel], right, whole, 1);
  }
  return chain;
}

// Soft-capping branches once for each vector.
std::vector<Formula::Score> TensorTile::scores(const block::Mma& products, const Fields& lse) const {
  constexpr int lanes = 16;
  Fields all = products.result();
  for (int number = 0; number < length(all); ++number) all[number] = all[is_repeat(number) ? number - 2 : number];
  std::vector<Formula::Score> scores;
  for (int first = 0; first < length(all); first += lanes) {
    const auto vector = [&](const Fields& of) {
      return of.empty() ? Value() : pack(std::span(of).subspan(first, lanes));
    };
    const auto [values, slopes] = pass_.formula.score(vector(all), vector(lse));
    for (int lane = 0; lane < lanes; ++lane)
      scores.push_back({extract(values, lane), slopes.exists() ? extract(slopes, lane) : Value()});
  }
  return scores;
}

block::RegisterTile TensorTile::rounded(const Fields& weights) const {
  return block::RegisterTile::rounded(placement(block_columns), weights, dtype_);
}

std::vector<Pass::Sight> TensorTile::sights(Value first_column, bool reads_mask) const {
  std::vector<Pass::Sight> all;
  const Value own = first_column + columns(block_columns)[0];
  for (int number = 0; number < placement(block_columns).register_count(); ++number) {
    const int row = row_of(number);
    const Value is_in_span = spans_[row].holds(own, further_of(number));
    all.push_back(reads_mask ? pass_.sight(rows_[row], own, is_in_span, further_of(number)) : Pass::Sight{is_in_span});
  }
  return all;
}

void TensorTile::if_partial(const Pass::Sequence& sequence, Value first_column,
                            const std::function<void(const std::vector<Pass::Sight>&)>& use) const {
  builder_.if_then(sequence.is_partial(first_column), [&] {
    const auto by_spans = [&] { use(sights(first_column, false)); };
    if (!sequence.has_holes.exists()) return by_spans();
    builder_.if_then(sequence.has_holes, [&] { use(sights(first_column, true)); }, by_spans);
  });
}

void TensorTile::for_each_piece(const SharedTile& tile, const std::function<void(const ir::Address&)>& visit) const {
  for (int first = 0; first < tile.layout.size(); first += form_.threads * Panel::piece)
    visit(tile.address(builder_.thread() * Panel::piece, first));
}

void TensorTile::spoil_sums(const Weighted& product, Value first_column) const {
  const int width = product.values.layout.side;
  const Fields along = columns(width);
  builder_.for_range(0, pass_.number(block_columns), 1, [&](Value line) {
    Fields is_seen;
    for (int row = 0; row < length(rows_); ++row)
      is_seen.push_back(pass_.sight(rows_[row], first_column + line, spans_[row].holds(first_column + line)).is_seen);
    const std::vector<ir::Variable>& sums = product.sums->accumulators().variables();
    for (int number = 0; number < length(sums); ++number) {
      const Value value =
          math::cast(builder_.load(product.values.address(Panel::place(along[number], line, true))), float32);
      sums[number].set(
          select(is_seen[row_of(number, width)] & !math::is_finite(value), std::nan(""), sums[number].get()));
    }
  });
}

void TensorTile::scrub(const std::vector<Weighted>& products, Value first_column) const {
  // Adding one to an exponent carries into the sign bit only if all its bits are set.
  constexpr std::uint32_t halves = 0x10001;
  const auto carries = [&](Value words) {
    return (words & (infinity_bits(dtype_) * halves)) + (halves << fraction_bits(dtype_));
  };
  const std::uint64_t signs = sign_bit(dtype_) * halves;
  Value found = builder_.constant({uint32, 4}, 0);
  for (const Weighted& product : products)
    for_each_piece(product.values,
                   [&](const ir::Address& piece) { found = found | carries(builder_.load_as(found.type(), piece)); });
  const Value zero = pass_.number(0);
  builder_.if_rarely(any((found & signs) != 0),
                     [&] { builder_.increase(findings_, zero, builder_.constant({uint32}, 1)); });
  // Uneven operands are stored by the threads, which may have done so for the next stage by now.
  if (form_.instruction->is_async() && !pass_.geometry.is_even) builder_.fence_stores();
  builder_.barrier();

  builder_.if_rarely(builder_.load({findings_, zero}) != 0, [&] {
    for (const Weighted& product : products) spoil_sums(product, first_column);
    builder_.barrier();
    builder_.store({findings_, zero, {}, builder_.thread() == 0}, builder_.constant({uint32}, 0));
    for (const Weighted& product : products) {
      builder_.for_range(builder_.thread(), pass_.number(product.values.layout.size()), form_.threads,
                         [&](Value place) {
                           const ir::Address element = product.values.address(place);
                           const Value value = builder_.load(element);
                           builder_.store(element, select(math::is_finite(math::cast(value, float32)), value, 0));
                         });
    }
    if (form_.instruction->is_async()) builder_.fence_stores();
    builder_.barrier();
  });
}

void TensorTile::for_each_pair(const Fields& sums, int width,
                               const std::function<void(int, Value, Value)>& store) const {
  const Fields along = columns(width);
  for (int number = 0; number < length(sums); number += form_.has_few_rows ? 4 : 2)
    store(row_of(number, width), along[number], pack(std::span(sums).subspan(number, 2)));
}

}  // namespace isobit::ops::attention

#include "lang/lower/dot_loop.h"

#include "block/loops.h"
#include "lang/lower/tiles.h"

namespace isobit::lang {

using ir::Value;
using mma::Panel;

bool DotLoops::can_copy(Id load) const {
  const Statement& statement = program_[load];
  if (statement.kind != Kind::load_tile || !frame_.variant.notes[load].is_aligned ||
      statement.shape().back() < Panel::piece)
    return false;
  const int rank = program_.arrays[statement.slot].rank;
  const Statement& fill = program_[statement.operands[rank + 1]];
  const auto changes_it = [&](const Statement& each) { return each.changes_array() && each.slot == statement.slot; };
  return statement.operands[rank] == none && fill.kind == Kind::number &&
         encode("load", fill.number, fill.dtype) == 0 &&
         std::ranges::none_of(statements_of(program_, frame_.phase), changes_it);
}

int DotLoops::add_operand(Loop& loop, Id tile, int which, const block::MmaPlan& plan) const {
  int k_axis = 1 - which;
  if (program_[tile].kind == Kind::view && program_[tile].integers == Shape{1, 0}) {
    tile = program_[tile].operands[0];
    k_axis = 1 - k_axis;
  }
  if (program_[tile].region != loop.id || !can_copy(tile)) return -1;
  const auto side = static_cast<int>(program_[tile].shape()[1 - k_axis]);
  const bool is_across = k_axis == 0;
  if (is_across && plan.reads_panels() && which == 1 && plan.n() < Panel::side) return -1;
  const auto found = std::ranges::find_if(
      loop.operands, [&](const Operand& each) { return each.load == tile && each.k_axis == k_axis; });
  if (found != loop.operands.end()) return static_cast<int>(found - loop.operands.begin());
  loop.operands.push_back({tile, k_axis, block::panel_layout(program_[tile].dtype, side, is_across)});
  return length(loop.operands) - 1;
}

bool DotLoops::add_product(Loop& loop, const Statement& write) const {
  const Id variable = write.operands[0];
  const Statement& dot = program_[write.operands[1]];
  if (dot.kind != Kind::dot || dot.order == nullptr || dot.region != loop.id) return false;
  const Statement& before = program_[dot.operands[2]];
  const auto depth = static_cast<int>(dot.integers[1]);
  if (before.kind != Kind::read || before.region != loop.id || before.operands[0] != variable ||
      std::ranges::count(loop.products, variable, &Product::variable) > 0 || (loop.depth != 0 && loop.depth != depth))
    return false;
  loop.depth = depth;
  Product product{variable,
                  write.operands[1],
                  plan_mma(frame_.variant.instructions, range_of(program_, dot).order, dot.placement, Panel::side),
                  {}};
  if (product.plan.instruction == nullptr) return false;
  for (const int which : {0, 1}) product.operands[which] = add_operand(loop, dot.operands[which], which, product.plan);
  loop.products.push_back(product);
  return std::ranges::min(product.operands) >= 0;
}

bool DotLoops::recognize(Loop& loop) const {
  if (program_[loop.id].operands.size() != 1 || arrays_.is_healthy().exists() || frame_.variant.group_size < 64)
    return false;
  for (Id id = loop.id + 1; id < program_[loop.id].end; ++id) {
    const Statement& statement = program_[id];
    if (!frame_.is_live(id) || statement.is_host) continue;
    // Every tile here ends in a write, so checking the writes checks them all.
    const bool is_plain = statement.is_tile() ? !statement.changes_array() && statement.kind != Kind::variable
                                              : statement.kind == Kind::index || statement.kind == Kind::apply;
    if (statement.kind == Kind::write ? !add_product(loop, statement) : !is_plain) return false;
  }
  return !loop.products.empty();
}

int DotLoops::spare_bytes(Id loop) const {
  // The rest of the kernel takes this much, unless one of its own dots needs more.
  int64_t others = plain_shared_bytes;
  for (const Statement& each : statements_of(program_, frame_.phase)) {
    if (each.kind == Kind::dot && each.order != nullptr && each.region != loop)
      others = std::max(others, (each.shape()[0] + each.shape()[1] + 32) * Panel::side * 2);
  }
  return frame_.variant.async_shared_bytes - static_cast<int>(others) - used_bytes_ - 3 * ir::Memory::dynamic_alignment;
}

// A step of the pipeline is a panel deep, whatever the depth of a trip. Its k counts through all the trips.
ir::Address DotLoops::locate(const Loop& loop, const Operand& operand, Value i, Value k, Value first) const {
  const Value trip = block::divide(first, loop.depth).first +
                     (loop.depth < Panel::side ? block::divide(k, loop.depth).first : k.like(0));
  const Value own_k = loop.depth < Panel::side ? k & (loop.depth - 1) : k + (first & (loop.depth - Panel::side));
  for (Id id = loop.id + 1; id < operand.load; ++id) {
    const Statement& statement = program_[id];
    if (!frame_.is_live(id) || statement.is_host || statement.is_tile() || statement.kind == Kind::write) continue;
    const DType dtype = frame_.held_dtype(id);
    if (statement.kind == Kind::apply) {
      frame_.compute(id);
    } else {
      frame_.set(id, {frame_.get(statement.operands[0], dtype) +
                      convert(trip, dtype) * frame_.get(statement.operands[2], dtype)});
    }
  }
  const TileWindow window(frame_, arrays_, operand.load);
  const std::array at = operand.k_axis == 0 ? std::array{own_k, i} : std::array{i, own_k};
  return {.memory = frame_.memory(BufferKind::array, program_[operand.load].slot, operand.layout.dtype, false),
          .index = window.position(at),
          .guard = block::both(window.is_inside(at), trip < frame_.get(program_[loop.id].operands[0], int64)),
          .hints = {.aligned = true}};
}

bool DotLoops::run(Id id, const block::Group& group, const Places& places) {
  Loop loop{id};
  if (frame_.variant.async_shared_bytes == 0 || !recognize(loop)) return false;
  const bool is_async = std::ranges::any_of(loop.products, &block::MmaPlan::reads_panels, &Product::plan);
  std::vector<block::Loader> loaders;
  int stage_bytes = 0;
  for (const Operand& operand : loop.operands) {
    // Panels start at multiples of their alignment.
    if (is_async && !operand.layout.is_panels) return false;
    stage_bytes += operand.layout.bytes();
    loaders.push_back({.layout = operand.layout,
                       .lanes = Panel::piece,
                       .is_across = operand.layout.is_across,
                       .locate = [&](Value i, Value k, Value first) { return locate(loop, operand, i, k, first); },
                       .is_async = true});
  }
  const int stages = std::min(spare_bytes(id) / stage_bytes, is_async ? 4 : 3);
  if (stages < (is_async ? 3 : 2)) return false;
  used_bytes_ += static_cast<int>(round_up(stages * stage_bytes, ir::Memory::dynamic_alignment));

  const Value depth = frame_.get(program_[id].operands[0], int64) * loop.depth;
  frame_.builder.if_then(depth > 0, [&] {
    // An outer loop may have used the stages before.
    frame_.builder.barrier();
    const block::Pipeline pipeline(
        frame_.builder, loaders,
        {.stages = stages, .feeds_async_mmas = is_async, .is_dynamic = true, .index_dtype = int64});
    std::vector<block::Mma> chains;
    for (const Product& product : loop.products) {
      Fields initial;
      for (const block::FieldsVariable& each : places.at(product.variable)) initial.push_back(each.get()[0]);
      chains.emplace_back(group, product.plan, initial);
    }
    pipeline.for_each_step(depth.like(0), depth, [&](const block::Pipeline::Step& step) {
      const std::vector<block::SharedTile>& tiles = step.tiles;
      if (is_async) step.refill();
      for (int i = 0; i < length(chains); ++i)
        chains[i].add(tiles[loop.products[i].operands[0]], tiles[loop.products[i].operands[1]], Panel::side, 1);
    });
    pipeline.drain();
    for (int i = 0; i < length(chains); ++i) {
      const block::DotRange range = range_of(program_, program_[loop.products[i].dot]);
      const Fields sums = chains[i].result();
      for (int number = 0; number < length(sums); ++number)
        places.at(loop.products[i].variable)[number].set({range.finish(sums[number])});
    }
  });
  return true;
}

}  // namespace isobit::lang

#include <map>

#include "block/folds.h"
#include "block/tile.h"
#include "lang/lower/dot_loop.h"
#include "lang/lower/tiles.h"
#include "math/number.h"

// A tile lies in registers. Views, and tiles that are generated, are built in whatever layout their user wants.
namespace isobit::lang {
namespace {

using block::both;
using block::Tile;
using ir::Value;
using layout::Placement;

class GpuTiles final : public Tiles {
 public:
  GpuTiles(Frame& frame, Arrays& arrays)
      : frame_(frame),
        program_(frame.program),
        arrays_(arrays),
        group_(frame.builder, frame.variant.warp_size),
        dot_loops_(frame, arrays) {}

  void declare(Id place, Id /*here*/) override {
    const Fields zero = fields_of(filled(frame_.builder, program_[place].dtype, 1));
    std::vector<block::FieldsVariable>& registers = places_[place];
    while (length(registers) < placement_of(place).register_count()) registers.emplace_back(zero);
  }

  void write(Id place, Id tile) override {
    const Tile value = get_whole(tile, placement_of(place));
    for (int number = 0; number < length(value.registers); ++number)
      places_[place][number].set(value.registers[number]);
  }

  void read(Id place, Id result) override {
    Tile& value = held_[result] = {placement_of(place)};
    for (const block::FieldsVariable& each : places_[place]) value.registers.push_back(each.get());
  }

  void run(Id id) override {
    const Statement& statement = program_[id];
    if (statement.kind == Kind::store_tile) return store(id);
    if (statement.kind != Kind::view && !statement.is_generated()) held_[id] = compute(id, statement.placement);
  }

  Number item(Id tile) override { return number_of(get(tile, program_[tile].placement).registers[0]); }

  bool run_loop(Id loop) override { return dot_loops_.run(loop, group_, places_); }

  void join() override { group_.forget_reservations(); }

  void between_programs() override {
    frame_.builder.barrier();
    join();
  }

  // A program sees its own stores, whichever of its threads made them.
  void before_access(Id access) override {
    const bool repeats = program_[program_.loop_of(access)].kind == Kind::serial;
    for (Id id = frame_.phase.first; id < (repeats ? frame_.phase.last : access); ++id) {
      const Statement& other = program_[id];
      if (other.accesses() && other.slot == program_[access].slot &&
          (other.changes_array() || program_[access].changes_array())) {
        return frame_.builder.barrier();
      }
    }
  }

 private:
  /// A variable that takes a matrix unit's results is kept as they lie, so that a loop over k does not convert it.
  const Placement& placement_of(Id place) const {
    for (const Statement& each : statements_of(program_, frame_.phase)) {
      if (each.kind == Kind::write && each.operands[0] == place && program_[each.operands[1]].order != nullptr)
        return program_[each.operands[1]].placement;
    }
    return program_[place].placement;
  }

  Tile get(Id id, const Placement& wanted) {
    const Statement& statement = program_[id];
    if (!statement.is_tile()) return {wanted, std::vector(wanted.register_count(), fields_of(frame_.get(id)))};
    if (held_.contains(id)) return convert_layout(group_, held_.at(id), wanted);
    return convert_layout(group_, compute(id, wanted.without_repeats()), wanted);
  }

  /// In the statement's own dtype, narrow or not.
  Tile get_whole(Id id, const Placement& wanted) {
    Tile tile = get(id, wanted);
    for (Fields& each : tile.registers) each = fields_of(math::cast(number_of(each), program_[id].dtype));
    return tile;
  }
  Tile get_whole(Id id) { return get_whole(id, program_[id].placement.without_repeats()); }

  Tile compute(Id id, const Placement& placement) {
    const Statement& statement = program_[id];
    const std::vector<Id>& operands = statement.operands;
    Tile result{placement};
    switch (statement.kind) {
      case Kind::iota:
        for (const Value index : group_.indices(placement, statement.axis)) result.registers.push_back({index});
        return result;
      case Kind::apply: return apply(id, placement);
      case Kind::view: return {placement, get(operands[0], through_view(statement, placement)).registers};
      case Kind::convert: return get(operands[0], placement);
      case Kind::slice:
        return extract_slice(group_, get(operands[0], program_[operands[0]].placement), statement.integers, placement);
      case Kind::concat:
        for (const Id part : operands) {
          std::ranges::copy(get_whole(part, program_[operands[0]].placement).registers,
                            std::back_inserter(result.registers));
        }
        return result;
      case Kind::reduce: {
        const block::Combine combine = statement.reduction->combine;
        const bool order_shows = statement.reduction->rounds && is_inexact(statement.dtype);
        result = reduce(group_, get_whole(operands[0]), statement.axis, combine, block::Holders::all, {order_shows});
        for (Fields& total : result.registers) total = combine(total, identity(frame_.builder, statement, 1));
        return result;
      }
      case Kind::dot: {
        const Tile a = get_whole(operands[0]);
        const Tile b = get_whole(operands[1]);
        return dot(group_, frame_.variant.instructions, a, b, get_whole(operands[2], placement),
                   range_of(program_, statement));
      }
      default: return load(id);
    }
  }

  Placement through_view(const Statement& view, const Placement& placement) const {
    const Shape& shape = program_[view.operands[0]].shape();
    Axes axes(shape.size(), -1);
    for (int axis = 0; axis < length(view.integers); ++axis) {
      if (view.integers[axis] >= 0) axes[view.integers[axis]] = axis;
    }
    return placement.seen_as(shape, axes);
  }

  Tile apply(Id id, const Placement& placement) {
    std::vector<Tile> operands;
    for (const Id operand : program_[id].operands) operands.push_back(get(operand, placement));
    Tile result{placement};
    for (int number = 0; number < placement.register_count(); ++number) {
      std::vector<Number> elements;
      elements.reserve(operands.size());
      for (const Tile& operand : operands) elements.push_back(number_of(operand.registers[number]));
      result.registers.push_back(fields_of(frame_.apply(id, std::move(elements))));
    }
    return result;
  }

  /// How many of the first registers are neighbours in memory, and start at a multiple of their size.
  int access_lanes(Id id, const Placement& placement) const {
    if (!frame_.variant.notes[id].is_aligned) return 1;
    const layout::Vectors all = layout::joined(placement.registers, placement.threads);
    const int64_t most = std::min<int64_t>(16 / itemsize(program_[id].dtype), placement.shape.back());
    unsigned lanes = 1;
    const auto touches = [&](layout::Vector vector) { return (vector & lanes) != 0; };
    for (int bit = 0; lanes < most && bit < length(placement.registers); ++bit, lanes *= 2) {
      if (placement.registers[bit] != lanes || std::ranges::count_if(all, touches) > 1) break;
    }
    return static_cast<int>(lanes);
  }

  /// Calls `visit(first register, reach)` for each access of a thread.
  void for_each_access(Id id, const TileWindow& window, const Placement& placement,
                       const std::function<void(int, Footprint)>& visit) {
    before_access(id);
    std::vector<std::vector<Value>> indices;
    while (indices.size() < placement.shape.size()) indices.push_back(group_.indices(placement, length(indices)));
    const int lanes = access_lanes(id, placement);
    for (int first = 0; first < placement.register_count(); first += lanes) {
      std::vector<Value> at;
      at.reserve(indices.size());
      for (const std::vector<Value>& along : indices) at.push_back(along[first]);
      visit(first,
            {.lanes = lanes, .first = window.position(at), .guard = window.is_inside(at), .is_aligned = lanes > 1});
    }
  }

  Tile load(Id id) {
    const TileWindow window(frame_, arrays_, id);
    const Placement& placement = program_[id].placement;
    const Tile mask = window.mask != none ? get(window.mask, placement) : Tile();
    const Number fill = math::cast(frame_.get(window.operand), program_[id].dtype);
    Tile result{placement};
    for_each_access(id, window, placement, [&](int first, const Footprint& footprint) {
      for (const Fields& element : block::lanes_of(fields_of(arrays_.load(id, footprint)))) {
        const Value is_on = window.mask != none ? mask.registers[first++][0] : Value();
        result.registers.push_back(fields_of(choose(both(footprint.guard, is_on), number_of(element), fill)));
      }
    });
    return result;
  }

  void store(Id id) {
    const TileWindow window(frame_, arrays_, id);
    const Tile value = get_whole(window.operand);
    const Tile mask = window.mask != none ? get(window.mask, value.placement) : Tile();
    const Value is_first = group_.is_first_holder(value.placement);
    for_each_access(id, window, value.placement, [&](int first, Footprint footprint) {
      const Value inside = both(footprint.guard, is_first);
      Value all_on;
      for (int lane = 0; window.mask != none && lane < footprint.lanes; ++lane)
        all_on = both(all_on, mask.registers[first + lane][0]);
      footprint.guard = both(inside, all_on);
      arrays_.change(id, footprint, [&] {
        return number_of(block::vector_of(std::span(value.registers).subspan(first, footprint.lanes)));
      });
      if (!all_on.exists() || footprint.lanes == 1) return;
      for (int lane = 0; lane < footprint.lanes; ++lane) {
        arrays_.change(id,
                       {.first = footprint.first + lane, .guard = inside & mask.registers[first + lane][0] & !all_on},
                       [&] { return number_of(value.registers[first + lane]); });
      }
    });
  }

  Frame& frame_;
  const Program& program_;
  Arrays& arrays_;
  block::Group group_;
  DotLoops dot_loops_;
  std::map<Id, Tile> held_;
  std::map<Id, std::vector<block::FieldsVariable>> places_;
};

}  // namespace

std::unique_ptr<Tiles> gpu_tiles(Frame& frame, Arrays& arrays) { return std::make_unique<GpuTiles>(frame, arrays); }

}  // namespace isobit::lang

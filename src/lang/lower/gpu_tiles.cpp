#include <map>

#include "block/folds.h"
#include "block/tile_scan.h"
#include "lang/lower/dot_loop.h"
#include "lang/lower/tiles.h"
#include "math/leaves.h"

// A tile lies in registers. Views, reshapes, and tiles that are generated, are built in whatever layout their user
// wants.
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
    if (statement.kind == Kind::scatter) return scatter(id);
    if (statement.kind != Kind::view && statement.kind != Kind::reshape && !statement.is_generated())
      held_[id] = compute(id, statement.placement);
  }

  void log(Id id, LogWriter& log) override {
    const Statement& access = program_[id];
    const Tile value = get_whole(access.operands.back());
    const Placement& placement = value.placement;
    const std::vector<Value> mask = mask_of(access, placement);
    const std::vector<Value> positions = indexed_positions(access, placement, arrays_.scalar_dtype());
    const block::ThreadBits own = group_.combination(placement.threads);
    const int lanes = std::min(neighbours(placement, access.dtype), log.width());
    for (int first = 0; first < placement.register_count(); first += lanes) {
      log.put(own.flipped(layout::combination(placement.registers, first)), positions[first],
              number_of(block::vector_of(std::span(value.registers).subspan(first, lanes))), mask[first],
              group_.is_first_holder(placement));
    }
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
      case Kind::reshape:
        return {placement,
                get(operands[0], {program_[operands[0]].shape(), placement.registers, placement.threads}).registers};
      case Kind::scan: return scan(id);
      case Kind::take: return take(statement);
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

  /// How many of the first registers are neighbours in a row, start at a multiple of their number, and fit one access.
  static int neighbours(const Placement& placement, DType dtype) {
    const layout::Vectors all = layout::joined(placement.registers, placement.threads);
    const int64_t most = std::min<int64_t>(16 / itemsize(dtype), placement.shape.back());
    unsigned lanes = 1;
    const auto touches = [&](layout::Vector vector) { return (vector & lanes) != 0; };
    for (int bit = 0; lanes < most && bit < length(placement.registers); ++bit, lanes *= 2) {
      if (placement.registers[bit] != lanes || std::ranges::count_if(all, touches) > 1) break;
    }
    return static_cast<int>(lanes);
  }

  Tile scan(Id id) {
    const Statement& statement = program_[id];
    const math::Reduction& reduction = *statement.reduction;
    Tile tile = get(statement.operands[0], statement.placement);
    for (Fields& each : tile.registers)
      each = math::leaf_of(reduction, math::cast(number_of(each), frame_.held_dtype(id)));
    tile = block::scan(group_, tile, statement.axis, reduction.combine);
    for (Fields& each : tile.registers) each = fields_of(reduction.project(each));
    return tile;
  }

  Tile take(const Statement& statement) {
    const Tile source = get_whole(statement.operands[0]);
    const std::vector<Fields> at = coordinates(statement.placement);
    Tile positions = get(statement.operands[1], statement.placement);
    for (int number = 0; number < length(at); ++number) {
      Value& pick = positions.registers[number][0];
      pick = taken_position(statement, source.placement.shape, at[number], pick);
    }
    return block::take(group_, source, positions);
  }

  /// For each register, its element's index along each axis of the tile.
  std::vector<Fields> coordinates(const Placement& placement) const {
    std::vector<Fields> at(placement.register_count());
    for (int axis = 0; axis < length(placement.shape); ++axis) {
      const std::vector<Value> along = group_.indices(placement, axis);
      for (int number = 0; number < length(at); ++number) at[number].push_back(along[number]);
    }
    return at;
  }

  /// For each register, where a gather or a scatter finds its element in the array.
  std::vector<Value> indexed_positions(const Statement& access, const Placement& placement, DType dtype) {
    std::vector<Fields> at(placement.register_count());
    for (const Id index : program_.indices(access)) {
      const Tile along = get(index, placement);
      for (int number = 0; number < length(at); ++number) at[number].push_back(along.registers[number][0]);
    }
    std::vector<Value> positions(at.size());
    std::ranges::transform(at, positions.begin(),
                           [&](const Fields& each) { return arrays_.position(access.slot, each, dtype); });
    return positions;
  }

  /// For each register, whether the access's mask holds. The values are absent if it has none.
  std::vector<Value> mask_of(const Statement& access, const Placement& placement) {
    std::vector<Value> flags(placement.register_count());
    if (const Id mask = program_.mask(access); mask != none)
      std::ranges::transform(get(mask, placement).registers, flags.begin(), [](const Fields& flag) { return flag[0]; });
    return flags;
  }

  /// Calls `visit(first register, footprint)` for each access of a thread. The footprint's guard keeps it in the array.
  void for_each_access(Id id, const Placement& placement, std::span<const Value> mask,
                       const std::function<void(int, Footprint)>& visit) {
    const Statement& access = program_[id];
    const int lanes = frame_.variant.notes[id].is_aligned ? neighbours(placement, access.dtype) : 1;
    const auto visit_all = [&](const auto& position, const auto& guard) {
      before_access(id);
      for (int first = 0; first < placement.register_count(); first += lanes)
        visit(first, {.lanes = lanes, .first = position(first), .guard = guard(first), .is_aligned = lanes > 1});
    };
    if (!access.is_indexed()) {
      const TileWindow window(frame_, arrays_, id);
      const std::vector<Fields> at = coordinates(placement);
      return visit_all([&](int first) { return window.position(at[first]); },
                       [&](int first) { return window.is_inside(at[first]); });
    }
    const std::vector<Value> positions = indexed_positions(access, placement, arrays_.scalar_dtype());
    // If one lane of an aligned vector lies in the array, all do.
    const auto is_any_on = [&](int first) {
      Value on = mask[first];
      for (int lane = 1; on.exists() && lane < lanes; ++lane) on = on | mask[first + lane];
      return on;
    };
    visit_all([&](int first) { return positions[first]; }, is_any_on);
  }

  Tile load(Id id) {
    const Statement& access = program_[id];
    const std::vector<Value> mask = mask_of(access, access.placement);
    const Number fill = math::cast(frame_.get(access.operands.back()), access.dtype);
    Tile result{access.placement};
    for_each_access(id, access.placement, mask, [&](int first, const Footprint& footprint) {
      for (const Fields& element : block::lanes_of(fields_of(arrays_.load(id, footprint))))
        result.registers.push_back(fields_of(choose(both(footprint.guard, mask[first++]), number_of(element), fill)));
    });
    return result;
  }

  void store(Id id) {
    const Tile value = get_whole(program_[id].operands.back());
    const std::vector<Value> mask = mask_of(program_[id], value.placement);
    const Value is_first = group_.is_first_holder(value.placement);
    for_each_access(id, value.placement, mask, [&](int first, Footprint footprint) {
      const Value inside = both(footprint.guard, is_first);
      Value all_on;
      for (int lane = 0; lane < footprint.lanes; ++lane) all_on = both(all_on, mask[first + lane]);
      footprint.guard = both(inside, all_on);
      arrays_.change(id, footprint, [&] {
        return number_of(block::vector_of(std::span(value.registers).subspan(first, footprint.lanes)));
      });
      if (!all_on.exists() || footprint.lanes == 1) return;
      for (int lane = 0; lane < footprint.lanes; ++lane) {
        arrays_.change(id, {.first = footprint.first + lane, .guard = inside & mask[first + lane] & !all_on},
                       [&] { return number_of(value.registers[first + lane]); });
      }
    });
  }

  void scatter(Id id) {
    const Statement& access = program_[id];
    const Shape& shape = access.shape();
    const int64_t distinct = layout::element_count({shape.end() - frame_.variant.notes[id].distinct_axes, shape.end()});
    if (distinct == layout::element_count(shape) || !frame_.liveness.is_changed[access.slot]) return store(id);

    // Each element gets its position as a last field, or -1 if it is left out.
    Tile changes = get_whole(access.operands.back());
    const std::vector<Value> mask = mask_of(access, changes.placement);
    const std::vector<Value> positions = indexed_positions(access, changes.placement, arrays_.scalar_dtype());
    for (int number = 0; number < length(mask); ++number)
      changes.registers[number].push_back(mask[number].exists() ? select(mask[number], positions[number], -1)
                                                                : positions[number]);
    before_access(id);
    change_in_order(id, changes, distinct);
  }

  /// Changes to one element must come from one thread, in their order. Only those that are a multiple of `distinct`
  /// apart in the tile can meet, so threads share out the remainders. If there are more threads, those with one
  /// remainder all read its changes, and each makes those whose position hashes to it.
  void change_in_order(Id id, const Tile& changes, int64_t distinct) {
    constexpr std::uint32_t golden_ratio = 0x9E3779B9;
    const int threads = frame_.variant.group_size;
    const Value thread = frame_.builder.thread_id(int32);
    const auto remainders = static_cast<int>(std::min<int64_t>(distinct, threads));
    block::for_each_page(group_, changes, [&](const block::Staging& page, int /*first*/, int size) {
      frame_.builder.for_range(0, thread.like(size), remainders, [&](Value row) {
        Fields change = page.at(row + (thread & (remainders - 1)));
        const Value position = change.back();
        change.pop_back();
        Value is_own = position >= 0;
        if (remainders < threads) {
          const Value hash = (convert(position, uint32) * golden_ratio) >> (32 - floor_log2(threads / remainders));
          is_own = is_own & (convert(hash, int32) == thread >> floor_log2(remainders));
        }
        arrays_.change(id, {.first = position, .guard = is_own}, [&] { return number_of(change); });
      });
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

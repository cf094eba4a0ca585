#include <map>

#include "base/check.h"
#include "block/group.h"
#include "block/scan.h"
#include "block/tile_scan.h"
#include "lang/lower/tiles.h"
#include "layout/view.h"
#include "math/leaves.h"

// A tile is row-major scratch memory that a vector loop fills. Views, and elementwise results with one user, are
// instead computed inside that user's loop.
namespace isobit::lang {
namespace {

using block::both;
using block::Scratch;
using ir::Value;

/// Scratch memory lies on the stack.
constexpr int64_t most_scratch_bytes = 1 << 20;

/// A vector of a tile's elements.
struct Spot {
  std::vector<Value> at;
  /// The axis that the lanes run along, or -1 for one element.
  int axis;
  int lanes;
};

Value flat_index(const Shape& shape, std::span<const Value> at) {
  Value sum = at[0];
  for (int axis = 1; axis < length(shape); ++axis) sum = sum * shape[axis] + at[axis];
  return sum;
}

class CpuTiles final : public Tiles {
 public:
  CpuTiles(Frame& frame, Arrays& arrays)
      : frame_(frame),
        program_(frame.program),
        arrays_(arrays),
        is_inlined_(program_.size()),
        needed_until_(program_.size()) {
    std::vector<std::vector<Id>> users(program_.size());
    for (Id id = frame.phase.last - 1; id >= frame.phase.first; --id) {
      if (!frame.is_live(id)) continue;
      is_inlined_[id] = inlines(program_[id], users[id]);
      needed_until_[id] = id;
      for (const Id user : users[id]) needed_until_[id] = std::max(needed_until_[id], last_need(id, user));
      for (const Id operand : program_[id].operands) {
        if (operand != none) users[operand].push_back(id);
      }
    }
  }

  void declare(Id place, Id here) override { held_.emplace(place, allocate(place, here, needed_until_[place])); }
  void write(Id place, Id tile) override { fill(held_.at(place), tile); }
  void read(Id place, Id result) override {
    if (result != place) held_.emplace(result, copy(place, result, needed_until_[result]));
  }

  void run(Id id) override {
    const Statement& statement = program_[id];
    if (statement.kind == Kind::store_tile) return store(id);
    if (statement.kind == Kind::scatter) return scatter(id);
    if (!is_inlined_[id]) held_.emplace(id, compute(id));
  }

  void log(Id id, LogWriter& log) override {
    const Statement& access = program_[id];
    const Id mask = program_.mask(access);
    const int lanes = frame_.variant.lanes;
    for_each_spot(access.shape(), log.width() > 1 ? std::min(lanes, log.width()) : lanes, [&](const Spot& spot) {
      const Spot keyed = log.width() > 1 ? Spot{spot.at, -1, 1} : spot;
      log.put(flat_index(access.shape(), spot.at), indexed_position(access, keyed, frame_.variant.index_dtype),
              splat(element(access.operands.back(), spot), spot.lanes),
              mask != none ? element(mask, keyed).real : Value(), {});
    });
  }

  Number item(Id tile) override { return element(tile, {std::vector(program_[tile].shape().size(), index(0)), -1, 1}); }

 private:
  struct Slot {
    Scratch scratch;
    SmallVector<DType> dtypes;
    int64_t size;
    Id needed_until;
  };

  static bool is_window(Kind kind) { return kind == Kind::view || kind == Kind::convert || kind == Kind::slice; }

  bool inlines(const Statement& statement, const std::vector<Id>& users) const {
    if (is_window(statement.kind) || statement.is_generated()) return true;
    // A scatter may take its elements one at a time, where a loop of their own computes them in vectors.
    return statement.kind == Kind::apply && statement.is_tile() && users.size() == 1 &&
           program_[users[0]].region == statement.region && !is_window(program_[users[0]].kind) &&
           program_[users[0]].kind != Kind::scatter;
  }

  /// A loop needs what was made before it until its last trip.
  Id last_need(Id id, Id user) const {
    Id last = is_inlined_[user] ? needed_until_[user] : user;
    for (Id loop = program_.loop_of(user); loop > id; loop = program_.loop_of(loop))
      last = std::max(last, program_[loop].end);
    return last;
  }

  Value index(int64_t number) { return frame_.builder.constant({int64}, number); }

  /// Finds memory for a tile like `model`, which is needed from statement `first` to statement `last`.
  Scratch allocate(Id model, Id first, Id last) {
    return allocate(fields_of(filled(frame_.builder, program_[model].dtype, 1)), program_[model].shape(), first, last);
  }

  Scratch allocate(const Fields& element, const Shape& shape, Id first, Id last) {
    const int64_t size = layout::element_count(shape);
    SmallVector<DType> dtypes;
    for (const Value field : element) dtypes.push_back(field.dtype());
    for (Slot& slot : slots_) {
      if (slot.dtypes != dtypes || slot.size != size || slot.needed_until >= first) continue;
      slot.needed_until = last;
      return slot.scratch;
    }
    for (const DType dtype : dtypes) bytes_ += size * itemsize(dtype);
    require(bytes_ <= most_scratch_bytes, "{}: its tiles need more than the limit of 1 MiB on a CPU; use smaller ones",
            program_.name);
    return slots_.emplace_back(Slot{Scratch(element, size), dtypes, size, last}).scratch;
  }

  void for_each_spot(const Shape& shape, int most_lanes, const std::function<void(const Spot&)>& visit,
                     std::vector<Value> at = {}) {
    const int axis = length(at);
    const auto lanes = static_cast<int>(std::min<int64_t>(most_lanes, shape.back()));
    if (axis == length(shape)) return visit({at, lanes > 1 ? axis - 1 : -1, lanes});
    at.emplace_back();
    frame_.builder.for_range(0, index(shape[axis]), axis == length(shape) - 1 ? lanes : 1, [&](Value along) {
      at.back() = along;
      for_each_spot(shape, most_lanes, visit, at);
    });
  }

  /// The result is a scalar if all lanes are the same.
  Number element(Id id, const Spot& spot) {
    const Statement& statement = program_[id];
    if (!statement.is_tile()) return frame_.get(id);
    if (held_.contains(id)) {
      const int64_t stride = spot.axis < 0 ? 1 : layout::row_major_strides(statement.shape())[spot.axis];
      return number_of(held_.at(id).load(flat_index(statement.shape(), spot.at), spot.axis < 0 ? 1 : spot.lanes,
                                         stride == 1 ? Value() : index(stride)));
    }
    if (statement.kind == Kind::iota) {
      const Value first = convert(spot.at[statement.axis], int32);
      return {spot.axis == statement.axis ? first + frame_.builder.lane_numbers({int32, spot.lanes}) : first};
    }
    if (statement.kind != Kind::apply) return element(statement.operands[0], through(statement, spot));
    std::vector<Number> operands;
    operands.reserve(statement.operands.size());
    for (const Id operand : statement.operands) operands.push_back(element(operand, spot));
    return frame_.apply(id, std::move(operands));
  }

  Spot through(const Statement& window, const Spot& spot) {
    Spot inner = spot;
    if (window.kind == Kind::view)
      inner = {std::vector(program_[window.operands[0]].shape().size(), index(0)), -1, spot.lanes};
    for (int axis = 0; axis < length(window.integers); ++axis) {
      const int64_t number = window.integers[axis];
      if (window.kind == Kind::slice) {
        inner.at[axis] = spot.at[axis] + number;
      } else if (number >= 0) {
        inner.at[number] = spot.at[axis];
        if (axis == spot.axis) inner.axis = static_cast<int>(number);
      }
    }
    return inner;
  }

  /// Puts a tile into a larger one of shape `whole`, from the flat index `start`.
  void fill(const Scratch& scratch, Id tile, const Shape& whole, int64_t start) {
    for_each_spot(program_[tile].shape(), frame_.variant.lanes, [&](const Spot& spot) {
      const Number value = splat(math::cast(element(tile, spot), program_[tile].dtype), spot.lanes);
      scratch.store(flat_index(whole, spot.at) + start, fields_of(value));
    });
  }
  void fill(const Scratch& scratch, Id tile) { fill(scratch, tile, program_[tile].shape(), 0); }

  Scratch copy(Id tile, Id first, Id last) {
    const Scratch scratch = allocate(tile, first, last);
    fill(scratch, tile);
    return scratch;
  }

  Scratch compute(Id id) {
    const Statement& statement = program_[id];
    const std::vector<Id>& operands = statement.operands;
    const Shape& shape = statement.shape();
    if (statement.kind == Kind::apply) return copy(id, id, needed_until_[id]);
    const Scratch result = allocate(id, id, needed_until_[id]);
    switch (statement.kind) {
      case Kind::load_tile: load(id, result); break;
      case Kind::gather: gather(id, result); break;
      case Kind::reduce: reduce(id, result); break;
      case Kind::scan: scan(id, result); break;
      case Kind::take: take(id, result); break;
      case Kind::reshape: fill(result, operands[0]); break;
      case Kind::concat: {
        const int64_t step =
            layout::row_major_strides(shape)[statement.axis] * shape[statement.axis] / length(operands);
        for (int part = 0; part < length(operands); ++part) fill(result, operands[part], shape, part * step);
        break;
      }
      default: dot(id, result);
    }
    return result;
  }

  /// Whether a matrix is read, through views and casts, from memory whose neighbours run down its columns.
  bool is_transposed(Id id) const {
    const Statement& statement = program_[id];
    if (held_.contains(id) || statement.operands.size() != 1 || !statement.is_tile()) return false;
    return is_transposed(statement.operands[0]) != (statement.kind == Kind::view && statement.integers == Shape{1, 0});
  }

  void dot(Id id, const Scratch& result) {
    const Statement& statement = program_[id];
    const Id a = statement.operands[0];
    const Id b = statement.operands[1];
    // The left operand is read once for each strip of the right one.
    const Scratch left = held_.contains(a) ? held_.at(a) : copy(a, id, id);
    const auto read_a = [&](Value row, Value k, int /*axis*/, int lanes) {
      return left.load(row * program_[a].shape()[1] + k, lanes)[0];
    };
    const auto read_b = [&](Value k, Value column, int axis, int lanes) {
      return math::cast(element(b, {{k, column}, lanes > 1 ? axis : -1, lanes}), program_[b].dtype).real;
    };
    fill(result, statement.operands[2]);
    const DType dtype = widened(statement.dtype);
    dots_.try_emplace(dtype, frame_.builder, dtype, frame_.variant.lanes)
        .first->second.add({read_a, read_b, is_transposed(b)}, result, statement.shape(),
                           range_of(program_, statement));
  }

  void reduce(Id id, const Scratch& result) {
    const Statement& statement = program_[id];
    const Id source = statement.operands[0];
    const int64_t size = layout::element_count(statement.shape());
    const int64_t inner = layout::row_major_strides(statement.shape())[statement.axis];
    const block::Combine combine = statement.reduction->combine;
    const Scratch leaves = copy(source, id, id);
    leaves.reduce(combine, size / inner, program_[source].shape()[statement.axis], inner, frame_.variant.lanes);
    for_each_spot({size}, frame_.variant.lanes, [&](const Spot& spot) {
      result.store(spot.at[0],
                   combine(leaves.load(spot.at[0], spot.lanes), identity(frame_.builder, statement, spot.lanes)));
    });
  }

  void scan(Id id, const Scratch& result) {
    const Statement& statement = program_[id];
    const math::Reduction& reduction = *statement.reduction;
    const Shape& shape = statement.shape();
    Fields nothing = math::leaf_of(reduction, filled(frame_.builder, statement.dtype, 1));
    for (int field = 0; field < length(nothing); ++field)
      nothing[field] = nothing[field].like_bits(reduction.identity(nothing[field].dtype(), field));
    const Scratch prefixes = allocate(nothing, shape, id, id);
    const bool is_last = statement.axis == length(shape) - 1;
    const int lanes = frame_.variant.lanes;
    for_each_spot(shape, lanes, [&](const Spot& spot) {
      const Number own = splat(math::cast(element(statement.operands[0], spot), statement.dtype), spot.lanes);
      const Fields leaves = math::leaf_of(reduction, own);
      prefixes.store(flat_index(shape, spot.at),
                     is_last ? block::Prefixes(reduction.combine, nothing, leaves).vectors()[0] : leaves);
    });
    const int64_t size = layout::element_count(shape);
    const int64_t inner = layout::row_major_strides(shape)[statement.axis];
    for (int64_t half = is_last ? lanes : 1; half < shape[statement.axis]; half *= 2)
      block::extend_prefixes(frame_.builder, prefixes, reduction.combine, size, half, inner, lanes);
    for_each_spot({size}, lanes, [&](const Spot& spot) {
      result.store(spot.at[0], fields_of(reduction.project(prefixes.load(spot.at[0], spot.lanes))));
    });
  }

  void take(Id id, const Scratch& result) {
    const Statement& statement = program_[id];
    const Id source = statement.operands[0];
    const Scratch elements = held_.contains(source) ? held_.at(source) : copy(source, id, id);
    for_each_spot(statement.shape(), frame_.variant.lanes, [&](const Spot& spot) {
      const Value pick = element(statement.operands[1], spot).real;
      const Value position = taken_position(statement, program_[source].shape(), each_lane(spot), pick);
      result.store(flat_index(statement.shape(), spot.at),
                   block::splat(elements.load(position, position.lanes()), spot.lanes));
    });
  }

  /// Which lanes the access moves, or nothing for all.
  Value lanes_on(const TileWindow& window, const Spot& spot) {
    const Value mask = window.mask != none ? element(window.mask, spot).real : Value();
    return both(window.is_inside(each_lane(spot)), mask);
  }

  std::vector<Value> each_lane(const Spot& spot) {
    std::vector<Value> at = spot.at;
    at.back() = convert(at.back(), int32) + frame_.builder.lane_numbers({int32, spot.lanes});
    return at;
  }

  Footprint footprint_of(const TileWindow& window, const Spot& spot, Value on) {
    Footprint footprint{.lanes = spot.lanes, .first = window.position(spot.at), .stride = window.stride()};
    footprint.scattered = [this, &window, &spot, on] {
      return Footprint::Scattered{window.position(each_lane(spot)), on};
    };
    if (!on.exists()) return footprint;
    const Value has_row = window.is_inside(std::span(spot.at).first(spot.at.size() - 1));
    const Value count = convert(window.end(), int64) - spot.at.back();
    footprint.guard = has_row.exists() ? select(has_row, count, 0) : count;
    footprint.is_ramp = convert(window.first(), int64) <= spot.at.back();
    return footprint;
  }

  /// A tested access has a 64-bit position for each lane. Were those wider than a register, every vector of the kernel
  /// would be cut in two.
  int lanes_for(const TileWindow& window) const {
    return std::max(frame_.variant.lanes / (window.is_tested() ? 2 : 1), 1);
  }

  void load(Id id, const Scratch& result) {
    const TileWindow window(frame_, arrays_, id);
    const Shape& shape = program_[id].shape();
    const Number filler = math::cast(frame_.get(window.operand), program_[id].dtype);
    const auto move = [&](bool is_whole) {
      for_each_spot(shape, is_whole ? frame_.variant.lanes : lanes_for(window), [&](const Spot& spot) {
        const Value on = is_whole ? Value() : lanes_on(window, spot);
        const Number loaded = choose(on, arrays_.load(id, footprint_of(window, spot, on)), filler);
        result.store(flat_index(shape, spot.at), fields_of(loaded));
      });
    };
    if (!window.is_tested() || window.mask != none) return move(false);
    std::vector<Value> last;
    for (const int64_t size : shape) last.push_back(index(size - 1));
    const Value is_whole = window.is_inside(std::vector(shape.size(), index(0))) & window.is_inside(last);
    frame_.builder.if_then(is_whole, [&] { move(true); }, [&] { move(false); });
  }

  void store(Id id) {
    const TileWindow window(frame_, arrays_, id);
    for_each_spot(program_[id].shape(), lanes_for(window), [&](const Spot& spot) {
      const Value on = lanes_on(window, spot);
      Footprint footprint = footprint_of(window, spot, on);
      if (window.mask != none) footprint.is_ramp = !any(!on);
      arrays_.change(id, footprint, [&] { return element(window.operand, spot); });
    });
  }

  Value indexed_position(const Statement& access, const Spot& spot, DType dtype) {
    std::vector<Value> at;
    for (const Id index : program_.indices(access)) at.push_back(element(index, spot).real);
    return arrays_.position(access.slot, at, dtype);
  }

  /// Calls `visit(spot, footprint, lanes that are on)` for each vector of a gather or a scatter, in row-major order.
  void for_each_indexed(Id id, int lanes, const std::function<void(const Spot&, const Footprint&, Value)>& visit) {
    const Statement& access = program_[id];
    const Id mask = program_.mask(access);
    for_each_spot(access.shape(), lanes, [&](const Spot& spot) {
      const Value on = mask != none ? element(mask, spot).real : Value();
      Footprint footprint{.lanes = spot.lanes};
      footprint.scattered = [&] {
        return Footprint::Scattered{indexed_position(access, spot, frame_.variant.index_dtype), on};
      };
      if (spot.lanes == 1 || frame_.variant.notes[id].has_runs) {
        footprint.first = indexed_position(access, {spot.at, -1, 1}, int64);
        footprint.stride = arrays_.stride(access.slot, program_.arrays[access.slot].rank - 1, int64);
        if (on.exists()) (on.lanes() == 1 ? footprint.guard : footprint.is_ramp) = !any(!on);
      }
      visit(spot, footprint, on);
    });
  }

  void gather(Id id, const Scratch& result) {
    const Statement& access = program_[id];
    const Number filler = math::cast(frame_.get(access.operands.back()), access.dtype);
    for_each_indexed(id, frame_.variant.lanes, [&](const Spot& spot, const Footprint& footprint, Value on) {
      result.store(flat_index(access.shape(), spot.at), fields_of(choose(on, arrays_.load(id, footprint), filler)));
    });
  }

  void scatter(Id id) {
    const Statement& access = program_[id];
    // Of lanes that store to one element the last wins, but their updates would all start from the old value.
    const bool lanes_may_meet = access.updates() && frame_.variant.notes[id].distinct_axes == 0;
    for_each_indexed(id, lanes_may_meet ? 1 : frame_.variant.lanes,
                     [&](const Spot& spot, const Footprint& footprint, Value) {
                       arrays_.change(id, footprint, [&] { return element(access.operands.back(), spot); });
                     });
  }

  Frame& frame_;
  const Program& program_;
  Arrays& arrays_;
  std::vector<bool> is_inlined_;
  /// The last statement that may read a tile's memory.
  std::vector<Id> needed_until_;
  std::map<Id, Scratch> held_;
  std::vector<Slot> slots_;
  std::map<DType, block::ScratchDot> dots_;
  int64_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<Tiles> cpu_tiles(Frame& frame, Arrays& arrays) { return std::make_unique<CpuTiles>(frame, arrays); }

}  // namespace isobit::lang

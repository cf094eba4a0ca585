// How Body reads through borders. Between two seams they move every lane alike, so a vector there is an ordinary
// access.

#include <optional>
#include <utility>

#include "block/scratch.h"
#include "fusion/body.h"

namespace isobit::fusion {
namespace {

Value plus(Value a, Value b) { return !a.exists() ? b : !b.exists() ? a : a + b; }

Value is_within(Value index, Value extent) { return bits(index) < bits(extent); }

/// What a border adds to an index.
Value move_of(Border border, Value index, Value extent) {
  if (border == Border::open) return {};
  if (border == Border::wrap) return select(index < 0, extent, select(index < extent, index.like(0), 0 - extent));
  const Value to_edge = min(max(index, 0), extent - 1) - index;
  if (border == Border::edge) return to_edge;
  return 2 * to_edge - (border == Border::symmetric ? min(max(to_edge, -1), 1) : index.like(0));
}

/// Shuts a guard, of any kind, where `exists` is false.
Value guard_with(Value guard, Value exists) {
  if (!guard.exists() || !exists.exists() || guard.dtype() == bool_) return block::both(guard, exists);
  return select(exists, guard, 0);
}

Site one_lane_of(const Site& site, int axis, Value lane) {
  const bool is_counted = site.guard.exists() && site.guard.dtype() != bool_;
  Site own{site.at, is_counted ? lane < site.guard : site.guard, 1};
  own.at[axis] = own.at[axis] + lane;
  return own;
}

/// In the form in which a term is read.
Number zeros_for(ir::Builder& builder, const Term& term, int lanes) {
  const DType dtype = term.kind == Term::Kind::load ? block::stored_dtype(part_dtype(term.dtype)) : term.dtype;
  const Value zeros = builder.constant_bits({dtype, lanes}, 0);
  return {zeros, is_complex(term.dtype) ? zeros : Value()};
}

/// Wider numbers than the kernel's own would halve the lanes of all its registers.
DType lane_number_dtype(const Terms& terms, int lanes) {
  int widest = lanes > 64 ? 2 : 1;
  for (const Term& term : terms) widest = std::max(widest, itemsize(part_dtype(term.dtype)));
  return signed_of_size(std::min(widest, 4));
}

}  // namespace

/// A transposed operand is read along another axis than its class is for.
LaneStep Body::step_along(const Term& term, int axis) const {
  const LaneStep step = schedule_.access[term.slot].step;
  if (axis == axis_of(term.stage)) return step;
  return step == LaneStep::across ? LaneStep::unit : LaneStep::strided;
}

bool Body::is_seamless(const Term& term, int axis) const {
  const LaneStep step = step_along(term, axis);
  const bool has_none = term.kind != Term::Kind::border || step == LaneStep::none ||
                        (step == LaneStep::unit && schedule_.access[term.slot].aligned);
  return has_none && std::ranges::all_of(term.inputs(), [&](int id) { return is_seamless(terms_[id], axis); });
}

bool Body::has_seams() const {
  return schedule_.lanes > 1 && std::ranges::any_of(terms_, [&](const Term& term) {
           return term.kind == Term::Kind::border && term.stage == Stage::element && !is_seamless(term, schedule_.axis);
         });
}

/// With a count of 1, this is for the first lane.
Body::Detour Body::detour(const Term& term, const Lanes& lanes) {
  Detour all;
  for (int i = 0; i < term.arity(); ++i) {
    const Detour own = cross(terms_[term.operands[i]], lanes).detour;
    if (own.distance.exists()) all.distance = plus(all.distance, own.distance * port(term).border_strides[i]);
    all.exists = block::both(all.exists, own.exists);
  }
  return all;
}

Body::Crossing Body::cross(const Term& border, const Lanes& lanes) {
  if (!settled_.empty()) return settled_[border.slot];
  const PortValues& own = port(border);
  Value index = own.offset;
  if (lanes.count > 1 && !is_seamless(border, lanes.axis)) {
    index = lane_addresses(border, lanes).index;
  } else {
    const LaneStep step = step_along(border, lanes.axis);
    for (int axis = 0; axis < schedule_.rank; ++axis) {
      if (axis == lanes.axis && step == LaneStep::none) continue;
      index = index + (axis == lanes.axis && step == LaneStep::unit ? lanes.site.at[axis]
                                                                    : lanes.site.at[axis] * own.strides[axis]);
    }
  }
  Detour before = detour(border, lanes);
  index = plus(index, before.distance);
  if (border.border == Border::open) before.exists = block::both(before.exists, is_within(index, own.extent));
  return {{plus(before.distance, move_of(border.border, index, own.extent)), before.exists}, index};
}

/// How many elements from a site on are moved alike by a term's borders, and by the term itself if it is one.
Value Body::room_before_seam(const Term& term, const Site& site, int axis) {
  const Value endless = index(static_cast<int64_t>(highest_bits(schedule_.index_dtype) / 2));
  Value room = endless;
  const LaneStep step = step_along(term, axis);
  if (term.kind == Term::Kind::border && step != LaneStep::none) {
    const Value extent = port(term).extent;
    const Value stride = port(term).strides[axis];
    Value at = cross(term, {site, axis, 1}).index;
    if (step != LaneStep::unit) at = select(stride < 0, extent - 1 - at, at);
    // Outside their axis, the other borders move each element by another distance.
    const bool has_runs = term.border == Border::open || term.border == Border::wrap;
    room = select(is_within(at, extent), extent - at, has_runs ? select(at < 0, 0 - at, endless) : index(1));
    if (step != LaneStep::unit) room = divide_up(room, max(max(stride, 0 - stride), 1));
  }
  for (const int id : term.inputs()) {
    if (is_seamless(terms_[id], axis)) continue;
    const Value own = room_before_seam(terms_[id], site, axis);
    room = room.id() == endless.id() ? own : min(room, own);
  }
  return room;
}

void Body::up_to_seam(const Site& site, const std::function<void(Value room)>& visit) {
  Value room = size(schedule_.axis);
  if (!has_seams()) return visit(room);
  std::vector<Crossing> crossings(ports_.size());
  for (const Term& term : terms_) {
    if (term.kind != Term::Kind::border || term.stage != Stage::element) continue;
    crossings[term.slot] = cross(term, {site, schedule_.axis, 1});
    room = min(room, room_before_seam(term, site, schedule_.axis));
  }
  const auto visit_with = [&](const std::vector<Crossing>& settled) {
    settled_ = settled;
    visit(room);
    settled_.clear();
  };
  std::vector<Crossing> within = crossings;
  const Value is_interior = all_within(within);
  if (!is_interior.exists()) return visit_with(crossings);
  builder_.if_then(is_interior, [&] { visit_with(within); }, [&] { visit_with(crossings); });
}

/// Nearly all of an array that is padded with constants needs no guard and no choice. This gives the condition for
/// that, and changes the crossings to what they then are. It gives nothing for any other problem.
Value Body::all_within(std::vector<Crossing>& crossings) {
  Value condition;
  for (const Term& term : terms_) {
    if (term.op == nullptr || term.stage != Stage::element || terms_[term.operands[0]].kind != Term::Kind::border)
      continue;
    if (terms_[term.operands[2]].kind != Term::Kind::scalar) return {};
  }
  for (const Term& term : terms_) {
    if (term.kind != Term::Kind::border || term.stage != Stage::element) continue;
    Crossing& own = crossings[term.slot];
    if (term.border == Border::open)
      condition = block::both(condition, is_within(std::exchange(own.index, {}), port(term).extent));
    own.detour.exists = {};
  }
  return condition;
}

Number Body::read_bordered(const Term& term, const Site& site, int axis) {
  const Lanes lanes{site, axis, lanes_at(site, term.stage)};
  const bool wraps = step_along(term, axis) == LaneStep::wrapping;
  if (lanes.count == 1 || !settled_.empty() || (is_seamless(term, axis) && !wraps)) return read_unbroken(term, lanes);
  if (is_gpu_) return read_lane_by_lane(term, lanes);

  const Value room = room_before_seam(term, site, axis);
  const math::NumberVariable vector(zeros_for(builder_, term, lanes.count));
  builder_.if_then(
      room >= lanes.count, [&] { vector.set(read_unbroken(term, lanes)); },
      [&] { vector.set(read_either_side(term, lanes, room)); });
  return vector.get();
}

/// No seam lies among the lanes.
Number Body::read_unbroken(const Term& term, const Lanes& lanes) {
  const Lanes first{lanes.site, lanes.axis, 1};
  if (term.kind == Term::Kind::border) {
    const Value at = cross(term, first).index;
    return {at.exists() ? is_within(at, port(term).extent) : builder_.constant({bool_}, true)};
  }
  const LaneStep step = step_along(term, lanes.axis);
  const auto [distance, exists] = detour(term, first);
  ir::Address from = address(term, lanes.site, lanes.axis, step);
  if (distance.exists()) from.index = from.index + convert(distance, from.index.dtype());
  from.guard = guard_with(from.guard, exists);
  return read_from(term, from, step, step == LaneStep::none ? 1 : lanes.count);
}

/// A GPU loads a misaligned vector that way in any case, and a branch would keep its loads from being in flight
/// together.
Number Body::read_lane_by_lane(const Term& term, const Lanes& lanes) {
  if (term.kind == Term::Kind::border) return {is_within(cross(term, lanes).index, port(term).extent)};
  const auto [distance, exists] = detour(term, lanes);
  ir::Address from = lane_addresses(term, lanes);
  from.index = plus(from.index, distance);
  if (exists.exists()) from.guard = splat(block::both(from.guard, exists), lanes.count);
  if (term.kind == Term::Kind::position) return {convert(from.index, term.dtype)};
  return read_from(term, from, LaneStep::strided, lanes.count);
}

/// Most vectors have at most one seam, after `room` lanes. Each side of it is then a part of an ordinary vector, so
/// long as the rest of that lies within the buffer too.
Number Body::read_either_side(const Term& term, const Lanes& lanes, Value room) {
  const bool is_load = term.kind == Term::Kind::load;
  if (term.kind == Term::Kind::position || step_along(term, lanes.axis) != LaneStep::unit)
    return read_across_seams(term, lanes);
  const Site& site = lanes.site;
  const Site beyond = one_lane_of(site, lanes.axis, room);
  const bool is_counted = site.guard.exists() && site.guard.dtype() != bool_;
  Value suffices = room + room_before_seam(term, beyond, lanes.axis) >=
                   (is_counted ? min(site.guard, lanes.count) : index(lanes.count));
  std::vector<ir::Address> sides;
  for (const Site* side : {&site, &beyond}) {
    if (!is_load) break;
    const auto [distance, exists] = detour(term, {*side, lanes.axis, 1});
    const Value first = plus(address(term, site, lanes.axis, LaneStep::unit).index, distance);
    const Value fits = (first >= 0) & (first <= port(term).extent - lanes.count);
    suffices = suffices & (exists.exists() ? fits | !exists : fits);
    sides.push_back({port(term).memory, first, {}, exists});
  }
  const auto read_side = [&](int side) {
    return is_load ? read_from(term, sides[side], LaneStep::strided, lanes.count)
                   : read_unbroken(term, {side == 0 ? site : beyond, lanes.axis, 1});
  };
  const math::NumberVariable vector(zeros_for(builder_, term, lanes.count));
  builder_.if_then(
      suffices,
      [&] {
        const Value numbers = builder_.lane_numbers({lane_number_dtype(terms_, lanes.count), lanes.count});
        const Number before = read_side(0);
        vector.set(math::select_number(numbers < convert(room, numbers.dtype()), before, read_side(1)));
      },
      [&] { vector.set(read_across_seams(term, lanes)); });
  return vector.get();
}

Number Body::read_across_seams(const Term& term, const Lanes& lanes) {
  std::optional<block::Scratch> scratch;
  builder_.for_range(0, index(lanes.count), 1, [&](Value lane) {
    const block::Fields element =
        fields_of(read_unbroken(term, {one_lane_of(lanes.site, lanes.axis, lane), lanes.axis, 1}));
    scratch.emplace(element, lanes.count).store(lane, element);
  });
  const block::Fields parts = scratch->load(index(0), lanes.count);
  return {parts[0], parts.size() > 1 ? parts[1] : Value()};
}

}  // namespace isobit::fusion

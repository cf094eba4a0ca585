#include "graph/border_axes.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace isobit::graph {

using fusion::Border;
using fusion::Port;
using fusion::Term;
using layout::View;

int BorderAxes::axis_for(const View& index, int64_t extent, int64_t reach, Border border, fusion::Stage stage) {
  for (int axis = rank_; axis < rank_ + length(axes_); ++axis) {
    const Term& term = problem_.terms[term_of(axis)];
    if (axes_[axis - rank_].index == index && port_of(axis).extent == extent && term.border == border &&
        term.stage == stage)
      return axis;
  }
  Term term{.kind = Term::Kind::border, .dtype = bool_, .stage = stage, .border = border};
  Port port{.buffer = -1, .offset = index.offset, .strides = index.strides, .extent = extent};
  turn_axes_into_borders(term, port);
  // A mirror image is found from twice the index.
  port.offsets.furthest = 2 * (std::max(reach, extent) + std::abs(port.offset));
  axes_.push_back({index, problem_.add(term, std::move(port))});
  return rank_ + length(axes_) - 1;
}

View BorderAxes::along(int axis) const {
  View index{axes_[axis - rank_].index.shape, Strides(axis + 1, 0)};
  while (index.rank() <= axis) index.shape.push_back(port_of(index.rank()).extent);
  index.strides[axis] = 1;
  return index;
}

View BorderAxes::moved(View view, const View& index, int64_t stride) const {
  if (index.rank() > view.rank()) view.shape = index.shape;
  view.strides.resize(view.rank(), 0);
  for (int axis = 0; axis < index.rank(); ++axis) view.strides[axis] += index.strides[axis] * stride;
  view.offset += index.offset * stride;
  return tidied(std::move(view), {});
}

View BorderAxes::tidied(View view, const View& outer) const {
  // Along an axis of one element, a stride only says that the border guards what the view reads.
  for (int axis = rank_; axis < outer.rank(); ++axis) {
    if (outer.shape[axis] == 1) view.strides[axis] = outer.strides[axis];
  }
  while (view.rank() > rank_ && view.strides.back() == 0) {
    view.shape.pop_back();
    view.strides.pop_back();
  }
  return view;
}

bool BorderAxes::fits_a_port(const View& view) const {
  const auto moves = [](int64_t stride) { return stride != 0; };
  return std::count_if(view.strides.begin() + rank_, view.strides.end(), moves) <= length(Term{}.operands);
}

int BorderAxes::add(Term term, Port port, int64_t size) {
  if (length(port.strides) > rank_) {
    turn_axes_into_borders(term, port);
    port.extent = size;
    port.offsets.furthest = std::max<int64_t>(size - port.offset, 0);
  }
  return problem_.add(term, std::move(port));
}

/// The port takes over each border's own, which holds between the seams.
void BorderAxes::turn_axes_into_borders(Term& term, Port& port) const {
  for (int axis = rank_; axis < length(port.strides); ++axis) {
    if (port.strides[axis] == 0) continue;
    const Port& index = port_of(axis);
    const int64_t stride = index.extent > 1 ? port.strides[axis] : 0;
    port.offset += index.offset * stride;
    for (int own = 0; own < rank_; ++own) port.strides[own] += index.strides[own] * stride;
    const Border border = problem_.terms[term_of(axis)].border;
    const int64_t least_move = border == Border::open ? 0 : border == Border::wrap ? index.extent : 1;
    port.offsets.unit = std::gcd(port.offsets.unit, std::gcd(index.offsets.unit, least_move) * stride);
    port.border_strides[term.arity()] = stride;
    term.operands[term.arity()] = term_of(axis);
  }
  port.strides.resize(rank_);
}

}  // namespace isobit::graph

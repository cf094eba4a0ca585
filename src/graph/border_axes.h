#pragma once

#include <vector>

#include "fusion/problem.h"

namespace isobit::graph {

/// No strides can say where a roll finds its elements. So while a kernel's nodes are inlined, the index that comes out
/// of each border is one more axis, after the kernel's own, and views have strides along those too. A view ends with
/// the last of them that it moves along.
class BorderAxes {
 public:
  BorderAxes(fusion::Problem& problem, int rank) : problem_(problem), rank_(rank) {}

  /// The axis of `extent` elements into which a border brings an index. The index comes from an axis of `reach`.
  int axis_for(const layout::View& index, int64_t extent, int64_t reach, fusion::Border border, fusion::Stage stage);
  int term_of(int axis) const { return axes_[axis - rank_].term; }
  /// The view that gives the index along such an axis.
  layout::View along(int axis) const;
  /// `view + index · stride`.
  layout::View moved(layout::View view, const layout::View& index, int64_t stride) const;
  /// Completes a view that was composed with `outer`.
  layout::View tidied(layout::View view, const layout::View& outer) const;

  bool fits_a_port(const layout::View& view) const;
  /// Appends a term whose port has the strides of such a view, into `size` elements.
  int add(fusion::Term term, fusion::Port port, int64_t size);

 private:
  struct Axis {
    layout::View index;
    int term;
  };

  const fusion::Port& port_of(int axis) const { return problem_.ports[problem_.terms[term_of(axis)].slot]; }
  void turn_axes_into_borders(fusion::Term& term, fusion::Port& port) const;

  fusion::Problem& problem_;
  int rank_;
  std::vector<Axis> axes_;
};

}  // namespace isobit::graph

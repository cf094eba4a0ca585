#pragma once

// Work that threads take piece by piece, without meeting each other.

#include <functional>

#include "fusion/body.h"

namespace isobit::fusion {

/// One segment of the reduced elements, for one `place` among the results: a row, or a strip of neighbouring rows.
struct Item {
  Value place;
  Value segment;
  Value start;
  Value end;
};

/// The arguments that deal a launch's items out to its threads.
struct Items {
  ir::Argument count;
  ir::Argument per_thread;
  ir::Argument segment_size;
  ir::Argument strip_size;

  /// Gives each thread items of about `elements` in all, and completes a choice that has its schedule and segment size.
  static Items deal(const Problem& problem, Choice& choice, int64_t strip, int64_t elements) {
    const int64_t count = problem.kept_pieces(strip) * choice.segments(problem);
    const int64_t width = std::min(strip, problem.shape[problem.kept_rank - 1]);
    const int64_t share = ceil_div(elements, width * std::min(choice.segment_size, problem.reduced_size()));
    choice.groups = ceil_div(count, share * choice.schedule.group_size);
    runtime::Launch& launch = choice.launch;
    return {launch.pass(count), launch.pass(share), launch.pass(choice.segment_size), launch.pass(strip)};
  }

  /// Which of the two changes from one item to the next.
  enum class Inner : std::uint8_t { segment, place };

  /// Visits the items of this thread. A caller that knows the number of places can save a division by giving it.
  void for_each(Body& body, Inner inner, const std::function<void(const Item&)>& visit, Value places = {}) const {
    const Value size = body.index(segment_size);
    const Value reduced = body.size(body.schedule().kept_rank, body.schedule().rank);
    const Value segments = divide_up(reduced, size);
    if (inner == Inner::place && !places.exists()) places = divide(body.index(count), segments).first;
    const Value share = body.index(per_thread);
    const Value first = block::thread_iterations(body.builder(), 1, size.dtype())[0] * share;
    body.builder().for_range(first, min(first + share, body.index(count)), 1, [&](Value item) {
      auto [place, segment] = divide(item, inner == Inner::segment ? segments : places);
      if (inner == Inner::place) std::swap(place, segment);
      const Value start = segment * size;
      visit({place, segment, start, start + min(size, reduced - start)});
    });
  }
};

}  // namespace isobit::fusion

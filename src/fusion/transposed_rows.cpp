// Reductions such as sum(x.T), whose order runs across memory. A row is cut into lines, one for each index of the
// contiguous axis and those before it. Lanes and neighbouring threads take neighbouring lines, and walk along them in
// step. Unless a line's length is a multiple of a subtree's, the subtrees start at another place in each line. So each
// level of the tree chooses, lane by lane, whether its pairs start with a value that is left from the step before.

#include <algorithm>

#include "fusion/gpu/loads.h"

namespace isobit::fusion {
namespace {

/// The lines that a thread walks along.
class Lines {
 public:
  Lines(Body& body, std::vector<Value> kept, Value first, int step)
      : body_(body),
        kept_(std::move(kept)),
        first_(first),
        length_(body.size(body.schedule().axis + 1, body.schedule().rank)),
        present_(body.size(body.schedule().kept_rank, body.schedule().axis + 1) - first),
        own_(body.unravel(kept_, first, body.schedule().axis + 1)),
        next_(body.unravel(kept_, first + 1, body.schedule().axis + 1)),
        step_(step) {
    for (int size = step; size > 1; size /= 2) left_over_.emplace_back(body.identity(body.schedule().lanes));
  }

  /// Takes step `number`, and gives the last subtree that ends in it. That needs the step before too.
  Partials fold_step(Value number) const {
    std::vector<Site> sites(step_);
    for (int i = 0; i < step_; ++i) sites[i] = site_at(i > 0 ? start_of(number) + i : max(start_of(number), 0));
    std::vector<Partials> values = run_together(body_, sites);
    const Value lanes = body_.builder().lane_numbers({int32, body_.schedule().lanes});
    const Value skews = skew_of(convert(first_, int32) + lanes);
    for (int level = 0; level < length(left_over_); ++level) {
      const Value is_skewed = (skews & (1 << level)) != 0;
      std::vector<Partials> earlier{left_over_[level].get()};
      earlier.insert(earlier.end(), values.begin(), values.end());
      left_over_[level].set(values.back());
      for (int i = 0; i < length(values); ++i) values[i] = math::choose(is_skewed, earlier[i], values[i]);
      values = block::pair_up(values, body_.combiner());
    }
    return values[0];
  }

  /// A subtree belongs to the line that it starts in.
  void store(Value number, const Partials& subtrees) const {
    const std::vector<Partials> each = block::lanes_of(subtrees);
    for (int lane = 0; lane < length(each); ++lane) {
      const Value start = start_of(number) - skew_of(first_ + lane);
      body_.builder().if_then((lane < present_) & (start < length_), [&] {
        body_.finish(each[lane], {kept_}, divide((first_ + lane) * length_ + start, step_).first);
      });
    }
  }

 private:
  /// Steps start one element early, so that no subtree of a line ends in step 0.
  Value start_of(Value number) const { return number * step_ - 1; }
  /// How many elements of each step come after the end of a subtree.
  Value skew_of(Value line) const { return (line * convert(length_, line.dtype()) - 1) & (step_ - 1); }

  /// Past a line's end, the next one follows.
  Site site_at(Value along) const {
    const Value is_past = along >= length_;
    std::vector<Value> at = own_;
    for (int axis = length(kept_); axis < length(at); ++axis) at[axis] = select(is_past, next_[axis], own_[axis]);
    return {body_.unravel(at, select(is_past, along - length_, along), body_.schedule().rank),
            body_.guard({}, select(is_past, present_ - 1, present_))};
  }

  Body& body_;
  std::vector<Value> kept_;
  Value first_;
  Value length_;
  Value present_;
  std::vector<Value> own_;
  std::vector<Value> next_;
  int step_;
  std::vector<block::FieldsVariable> left_over_;
};

/// An item is a vector of lines, for some `steps`.
struct TransposedRows {
  static constexpr std::string_view name = "transposed rows";
  int step;
  ir::Argument steps;
  ir::Argument items;
  ir::Argument per_thread;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    ir::Builder& builder = body.builder();
    const Value vectors = divide_up(body.size(schedule.kept_rank, schedule.axis + 1), schedule.lanes);
    const Value all_steps = divide_up(body.size(schedule.axis + 1, schedule.rank), step);
    const Value first = block::thread_iterations(builder, 1, schedule.index_dtype)[0] * body.index(per_thread);
    builder.for_range(first, min(first + body.index(per_thread), body.index(items)), 1, [&](Value item) {
      const auto [band, vector] = divide(item, vectors);
      const auto [row, piece] = divide(band, divide_up(all_steps, body.index(steps)));
      const Lines lines(body, body.unravel({}, row, schedule.kept_rank), vector * schedule.lanes, step);
      const Value before = piece * body.index(steps);
      builder.for_range(before, min(before + body.index(steps), all_steps) + 1, 1, [&](Value number) {
        const Partials subtrees = lines.fold_step(number);
        builder.if_then(number > before, [&] { lines.store(number, subtrees); });
      });
    });
  }
};

}  // namespace

std::optional<Choice> choose_transposed_rows(const Problem& problem, int axis, const Target& target) {
  constexpr int64_t least_side = 8;
  constexpr int64_t least_length = 64;
  constexpr int64_t instruction_budget = 512;
  const bool is_gpu = target.is_gpu();
  const int64_t line_length = layout::element_count({problem.shape.begin() + axis + 1, problem.shape.end()});
  const int64_t elements = layout::element_count(problem.shape);
  const int step = at_most(is_gpu && partials_size(problem.terms) <= 4 ? 32 : 16,
                           floor_pow2(instruction_budget / cost(problem.terms)));
  // Some elements are computed twice, so none may be stored. A vector's lines lie along one axis.
  const auto stores_elements = [](const Term& term) {
    return term.kind == Term::Kind::store && term.stage == Stage::element;
  };
  if (problem.block > 0 || step < 4 || line_length < least_length || problem.shape[axis] < least_side ||
      elements < (is_gpu ? target.to_fill(4096) : cpu_group_elements) ||
      std::ranges::any_of(problem.terms, stores_elements) || (!is_gpu && axis != problem.kept_rank))
    return std::nullopt;

  const int lanes = is_gpu ? 1 : std::min(register_lanes(problem.terms, target), 16);
  // An item's first step only starts it off. Long items waste less, and short ones keep more threads busy.
  const int64_t steps = is_gpu ? std::clamp<int64_t>(elements / step / target.to_fill(2048), 2, 16) : 8;
  const int64_t items = problem.kept_size() * ceil_div(problem.reduced_size() / line_length, lanes) *
                        ceil_div(ceil_div(line_length, step), steps);
  const int64_t per_thread = is_gpu ? 1 : ceil_div(8 * cpu_group_elements, steps * step * lanes);
  Choice choice{
      .schedule = {.axis = axis, .lanes = lanes, .ragged = !is_gpu, .group_size = at_most(128, target.max_group_size)},
      .segment_size = step,
      .is_unrolled = true};
  choice.groups = ceil_div(items, per_thread * choice.schedule.group_size);
  runtime::Launch& launch = choice.launch;
  choice.strategy = TransposedRows{step, launch.pass(steps), launch.pass(items), launch.pass(per_thread)};
  return choice;
}

}  // namespace isobit::fusion

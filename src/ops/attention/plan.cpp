#include "ops/attention/work.h"

namespace isobit::ops::attention {
namespace {

Strided strided(LaunchBuilder& launch, const Tensor& x, bool writes = false) {
  if (!x.exists()) return {};
  const int memory = writes ? launch.write(x) : launch.read(x);
  const int first = launch.pass(x.view.offset).position;
  return {memory, {first, 1 + launch.pass_each(x.view.strides).count}};
}

/// Gives a result as (sequences, heads, positions, size).
Tensor by_heads(const Settings& settings, Tensor x) {
  if (!settings.has_heads_together) return x;
  std::swap(x.view.shape[1], x.view.shape[2]);
  std::swap(x.view.strides[1], x.view.strides[2]);
  return x;
}

/// How many groups share a tile's sequences. One would take them in a row, which only many tiles can hide.
int64_t turns_for(const Work& work, int rows, int64_t parts) {
  const int64_t most =
      std::min<int64_t>(rows, work.rows) / (work.geometry.is_by_keys ? 1 : work.geometry.heads_per_key);
  return work.settings.is_packed
             ? std::clamp<int64_t>(work.busy(4) / (work.tile_class(rows) * parts), 1, std::max<int64_t>(most, 1))
             : 1;
}

/// One launch of a pass.
class PassLaunch : public LaunchBuilder {
 public:
  PassLaunch(Plan& plan, const Work& work, std::string_view name, int rows, int threads, int64_t parts,
             const std::array<Tensor, 2>& results)
      : LaunchBuilder(plan, name, 0,
                      std::max({work.operands.q.size(), work.operands.k.size(), work.operands.v.size()})) {
    // That is about a large GPU's cache. A CPU's threads each keep to one matrix.
    const int64_t band_bytes = work.target.is_gpu() ? 64 << 20 : 0;
    const int64_t matrix_bytes =
        work.columns * (work.geometry.sizes[0] + work.geometry.sizes[1]) * itemsize(work.order.dtype);
    const int64_t bands = ceil_div(work.matrices, std::max<int64_t>(band_bytes / matrix_bytes, 1));
    const int64_t tiles = ceil_div(work.rows, rows);
    const int64_t turns = work.geometry.spans_vary ? turns_for(work, rows, parts) : 1;
    groups = work.matrices * tiles * turns * parts;
    group_size = threads;
    Launch::work = static_cast<double>(work.matrices * matrix_bytes) * static_cast<double>(tiles * rows);
    const auto bound = [&](const Bound& given) {
      return given.operand >= 0 ? strided(*this, work.given[given.operand])
                                : Strided{-1, {pass(given.number).position, 1}};
    };
    arguments = {.formula = FormulaArguments::pass(*this, work.settings, work.order.dtype),
                 .geometry = work.geometry,
                 .grid = {.heads = pass(work.heads),
                          .matrices = pass(work.matrices),
                          .band = pass(ceil_div(work.matrices, bands)),
                          .tiles = pass(tiles),
                          .turns = pass(turns),
                          .parts = pass(parts),
                          .rows = pass(work.rows),
                          .columns = pass(work.columns),
                          .granule_bits = pass(granule_bits(work.columns))},
                 .operands = work.operands.converted([&](const Tensor& x) { return strided(*this, x); }),
                 .spans = work.spans.converted(bound),
                 .results = {strided(*this, results[0], true), strided(*this, results[1], true)}};
  }

  /// Lets bulk copies bring the columns' operands, if they can.
  TensorForm with_maps(const Work& work, TensorForm form) {
    const Operands<Tensor>& all = work.operands;
    const std::array streamed =
        work.geometry.is_by_keys ? std::array{&all.q, &all.gradient} : std::array{&all.k, &all.v};
    const auto suits = [](const Tensor* x) {
      return std::ranges::min(x->view.strides) >= 0 && (x->view.strides[2] > 0 || x->view.shape[2] == 1);
    };
    if (!work.target.has_bulk_copies || !work.geometry.is_even || all.block_table.exists() ||
        !std::ranges::all_of(streamed, suits))
      return form;
    for (const int which : {0, 1}) {
      const layout::View& view = streamed[which]->view;
      Shape sizes{view.shape[3]};
      Strides strides{1};
      for (const int axis : {2, 1, 0}) {
        sizes.push_back(view.strides[axis] > 0 ? view.shape[axis] : 1);
        strides.push_back(sizes.back() > 1 ? view.strides[axis] : sizes[0]);
      }
      form.maps[which] = pass(view.offset).position;
      pass_each(sizes);
      pass_each(strides);
    }
    return form;
  }

  PassArguments arguments;
};

void plan_portable(Plan& plan, const Work& work, std::string_view name, PortableForm form, int64_t parts,
                   const std::array<Tensor, 2>& results) {
  using Phase = PortableForward::Phase;
  const auto launch_of = [&](std::string_view own) {
    return PassLaunch(plan, work, own, form.rows, form.threads, parts, results);
  };
  if (!work.is_forward()) {
    PassLaunch launch = launch_of(name);
    return launch.finish(PortableBackward{launch.arguments, form});
  }
  form.levels = work.tree_levels();
  if (work.order.unit != nullptr || !work.geometry.is_split) {
    PassLaunch launch = launch_of(name);
    return launch.finish(PortableForward{launch.arguments, form});
  }
  form.kept_blocks = 1;
  PassLaunch first = launch_of("attention_scores");
  const int64_t shares = work.matrices * ceil_div(work.rows, form.rows) * parts;
  const Tensor scores = plan.temporary({shares, block::matmul_run, form.rows}, widened(work.order.dtype));
  const Tensor tops = plan.temporary({shares, form.rows}, scores.dtype);
  first.finish(PortableForward{first.arguments, form, Phase::scores, first.write(scores), first.write(tops)});
  PassLaunch second = launch_of(name);
  second.finish(PortableForward{second.arguments, form, Phase::sums, second.read(scores), second.read(tops)});
}

void plan_join(Plan& plan, const Work& work, const std::array<Tensor, 2>& sources,
               const std::array<Tensor, 2>& results) {
  const Shape& shape = sources[0].view.shape;
  const int size = work.geometry.sizes[1];
  const int lanes = plan.target.is_gpu() ? 1 : std::min(size & -size, 8);
  const int64_t items = results[0].size() / lanes;
  LaunchBuilder launch(plan, "attention_join", groups_for(items, JoinKernel::cpu_chunk, plan.target),
                       sources[0].size());
  launch.finish(JoinKernel{.formula = FormulaArguments::pass(launch, work.settings, work.order.dtype),
                           .size = size,
                           .lanes = lanes,
                           .levels = work.tree_levels(),
                           .heads = launch.pass(shape[1]),
                           .queries = launch.pass(shape[2]),
                           .items = launch.pass(items),
                           .parts = launch.pass(shape[3]),
                           .sinks = strided(launch, work.operands.sinks),
                           .sources = {strided(launch, sources[0]), strided(launch, sources[1])},
                           .results = {strided(launch, results[0], true), strided(launch, results[1], true)}});
}

void plan_pass(Plan& plan, Work work, std::string_view name, const std::array<Tensor, 2>& results) {
  const std::optional<TensorForm> tensor = tensor_form(work);
  const PortableForm portable = tensor ? PortableForm{} : portable_form(work);
  work.geometry.is_split = work.wants_split(tensor ? tensor->rows : portable.rows);
  std::array<Tensor, 2> stored = results;
  int64_t parts = 1;
  if (work.geometry.is_split) {
    const Shape& shape = results[0].view.shape;
    parts = work.runs;
    const auto of_parts = [&](int64_t size) {
      return plan.temporary({shape[0], shape[1], shape[2], parts, size}, widened(work.order.dtype));
    };
    stored = {of_parts(shape[3]), of_parts(3)};
  }
  if (!tensor) {
    plan_portable(plan, work, name, portable, parts, stored);
  } else if (work.is_forward()) {
    PassLaunch launch(plan, work, name, tensor->rows, tensor->threads, parts, stored);
    launch.finish(TensorForward{launch.arguments, launch.with_maps(work, *tensor), launch.pass(0)});
  } else {
    if (work.direction == Direction::to_keys)
      parts = ceil_div(std::ranges::max(work.geometry.sizes), TensorForm::slice);
    PassLaunch launch(plan, work, name, tensor->rows, tensor->threads, parts, stored);
    launch.finish(TensorBackward{launch.arguments, launch.with_maps(work, *tensor)});
  }
  if (work.geometry.is_split) plan_join(plan, work, stored, results);
}

}  // namespace

void Forward::operator()(Plan& plan, Tensors given, Tensors results) const {
  plan_pass(plan, {plan.target, Direction::forward, settings, operands, spans, given}, "attention",
            {by_heads(settings, results[0]), results.size() > 1 ? results[1] : Tensor()});
}

void Backward::operator()(Plan& plan, Tensors given, Tensors results) const {
  plan_pass(plan, {plan.target, Direction::to_queries, settings, operands, of_queries, given}, "attention_to_queries",
            {by_heads(settings, results[0]), results.size() > 3 ? results[3] : Tensor()});
  plan_pass(plan, {plan.target, Direction::to_keys, settings, operands, of_keys, given}, "attention_to_keys",
            {by_heads(settings, results[1]), by_heads(settings, results[2])});
}

}  // namespace isobit::ops::attention

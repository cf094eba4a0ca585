#include "block/folds.h"
#include "block/messages.h"
#include "math/floats.h"
#include "ops/linalg/orthogonal/steps.h"
#include "ops/linalg/products.h"

// The time of a panel on a GPU is its chain of waits. So one sum over the rows gives a column's norm and all its dot
// products, and the columns stay in registers from step to step if the groups that hold them can talk to each other.
namespace isobit::ops::orthogonal {
namespace {

/// How the groups that share a panel add up their dot products.
enum class Joining : std::uint8_t {
  none,     // there is one group
  cluster,  // through a mailbox
  launches  // each launch applies one reflector, and leaves the dot products for the next
};

struct RegisterPanel {
  /// The row of the diagonal and the dot products of each group, from the launch before and for the next.
  struct Relay {
    StackArgument last_diagonal;
    StackArgument last_dots;
    StackArgument diagonal;
    StackArgument dots;
    Argument last_count;
    Argument step;
  };

  DType dtype;
  int width;
  Joining joining;
  /// The most sums that a group has to join, which is a power of two.
  int members;
  PanelArguments panel;
  Argument groups;
  int mailbox = -1;
  Relay relay{};

  void build(KernelBuilder& builder) const;
};

class RegisterPanelBody {
 public:
  RegisterPanelBody(KernelBuilder& builder, const RegisterPanel& kernel)
      : builder_(builder),
        kernel_(kernel),
        width_(kernel.width),
        runs_(builder.threads() / width_),
        matrix_(builder.group() / builder.argument(kernel.groups)),
        member_(builder.group() % builder.argument(kernel.groups)),
        column_(builder.thread() % width_),
        run_(builder.thread() / width_),
        first_row_((member_ * runs_ + convert(run_, int64)) * run_rows),
        held_rows_(convert(max(min(builder.argument(kernel.panel.rows) - first_row_, run_rows), 0), int32)),
        is_top_(first_row_ == 0),
        has_column_(column_ < builder.argument(kernel.panel.column_count, int32)),
        zero_(zero_of(builder, kernel.dtype)),
        columns_(builder, kernel.panel.columns, kernel.dtype, matrix_),
        vectors_(builder, kernel.panel.vectors, kernel.dtype, matrix_),
        taus_(builder, kernel.panel.taus, kernel.dtype, matrix_),
        shown_(builder, kernel.dtype, 2 * runs_ * run_pitch),
        diagonal_(builder, kernel.dtype, 2 * width_),
        run_dots_(builder, kernel.dtype, runs_ * width_),
        group_dots_(builder, kernel.dtype, kernel.members * width_) {}

  void build() {
    const Value steps = builder_.argument(kernel_.panel.steps, int32);
    if (kernel_.joining == Joining::launches) return take_one_step(builder_.argument(kernel_.relay.step, int32), steps);
    load(steps.like(0));
    builder_.for_range(0, steps, 1, [&](Value j) {
      find_dots(j);
      if (kernel_.joining == Joining::none) return reflect(j, run_dots_, runs_);
      exchange(j);
      reflect(j, group_dots_, kernel_.members);
    });
  }

 private:
  /// Runs start in different banks, and stay aligned.
  static constexpr int run_pitch = run_rows + 4;

  // Even and odd steps have places of their own, which saves a barrier.
  Value shown_at(Value j, ir::Input row) const { return ((j & 1) * runs_ + run_) * run_pitch + row; }
  Value diagonal_at(Value j, Value column) const { return (j & 1) * width_ + column; }

  /// Rows that are finished, or that do not exist, are held as zeros.
  void load(Value j) {
    const Value is_needed = has_column_ & (column_ >= j - 1);
    const Value finished = select(is_top_, j, 0);
    for (int i = 0; i < run_rows; ++i)
      held_.emplace_back(columns_.load(first_row_ + i, column_, is_needed & (i >= finished) & (i < held_rows_)));
  }

  /// Gives column j to the other threads of each run.
  void show(Value j) const {
    builder_.if_then(column_ == min(j, width_ - 1), [&] {
      for (int i = 0; i < run_rows; ++i) shown_.store(shown_at(j, i), held_[i].get());
    });
  }

  void find_dots(Value j) const {
    builder_.if_then(is_top_, [&] {
      std::vector<Number> choices;
      for (int i = 0; i < run_rows; ++i) {
        choices.push_back(held_[i].get());
        held_[i].set(select_number(j == i, zero_, choices.back()));
      }
      for (int bit = 1; bit < run_rows; bit *= 2) {
        const Value is_odd = (j & bit) != 0;
        choices =
            block::pair_up(choices, [&](const Number& a, const Number& b) { return select_number(is_odd, b, a); });
      }
      diagonal_.store(diagonal_at(j, column_), choices[0]);
    });
    show(j);
    builder_.barrier();
    Number dot = zero_;
    for (int i = 0; i < run_rows; ++i) dot = multiply_add(conjugate(shown_.load(shown_at(j, i))), held_[i].get(), dot);
    run_dots_.store(builder_.thread(), dot);
    builder_.barrier();
  }

  Number total(const NumberScratch& dots, int count, Value column) const {
    std::vector<block::Fields> leaves(count);
    for (int i = 0; i < count; ++i) leaves[i] = block::fields_of(dots.load(column + i * width_));
    return block::number_of(block::fold(math::sum_reduction.combine, leaves));
  }

  /// Each step has a slot of the mailbox for each group's dot products, and a last one for the row of the diagonal.
  void exchange(Value j) const {
    const int members = kernel_.members;
    builder_.form_clusters(members);
    const block::Mailbox mailbox(builder_, kernel_.mailbox, width_);
    const block::Fields zeros = block::fields_of(zero_);
    const Value slots = (matrix_ * width_ + convert(j, int64)) * (members + 1);
    const auto word_of = [&](ir::Input slot) {
      return (slots + slot) * (block::Mailbox::words(zeros) * width_) + convert(column_, int64);
    };
    builder_.if_then(run_ == 0, [&] {
      mailbox.post(word_of(member_), block::fields_of(total(run_dots_, runs_, column_)), {});
      builder_.if_then(is_top_, [&] {
        mailbox.post(word_of(members), block::fields_of(diagonal_.load(diagonal_at(j, column_))), {});
      });
    });

    std::vector<block::Mailbox::Expected> expected{{word_of(members), (run_ == runs_ - 1) & (member_ > 0)}};
    for (int first = 0; first < members; first += runs_)
      expected.push_back({word_of(convert(run_ + first, int64)), run_ + first < members});
    const std::vector<block::Fields> received = mailbox.await_all(expected, zeros);
    diagonal_.store(diagonal_at(j, column_), block::number_of(received[0]), expected[0].guard);
    for (int i = 1; i < length(expected); ++i)
      group_dots_.store(builder_.thread() + (i - 1) * runs_ * width_, block::number_of(received[i]), expected[i].guard);
    builder_.barrier();
  }

  void reflect(Value j, const NumberScratch& dots, int count) const {
    const Reflector reflector(diagonal_.load(diagonal_at(j, j)), total(dots, count, j).real);
    const Number first = diagonal_.load(diagonal_at(j, column_));
    const Number multiple = reflector.multiple(first, total(dots, count, column_) + zero_);
    for (int i = 0; i < run_rows; ++i)
      held_[i].set(multiply_add(-shown_.load(shown_at(j, i)), multiple, held_[i].get()));

    for (int before = 0; before < run_rows; before += width_) {
      const Value i = column_ + before;
      const Number v = select_number(is_top_ & (i == j), number_like(zero_, zero_.real.like(1)),
                                     reflector.element(shown_.load(shown_at(j, i))));
      vectors_.store(first_row_ + convert(i, int64), j, v, (i >= select(is_top_, j, 0)) & (i < held_rows_));
    }
    builder_.if_then(is_top_, [&] {
      const Number later = multiply_add(-reflector.head, multiple, first);
      columns_.store(j, column_, select_number(column_ > j, later, number_like(zero_, reflector.beta)), has_column_);
      taus_.store(j.like(0), j, reflector.tau, column_ == j);
    });
  }

  void take_one_step(Value j, Value steps) {
    const RegisterPanel::Relay& relay = kernel_.relay;
    const auto access = [&](const StackArgument& stack) {
      return MatrixAccess(builder_, stack, kernel_.dtype, matrix_);
    };
    const Value zero = j.like(0);
    load(j);
    builder_.if_then(j > 0, [&] {
      show(j - 1);
      const Value reads_diagonal = run_ == 0;
      diagonal_.store(diagonal_at(j - 1, column_), access(relay.last_diagonal).load(zero, column_, reads_diagonal),
                      reads_diagonal);
      const Value count = builder_.argument(relay.last_count, int32);
      for (int first = 0; first < kernel_.members; first += runs_) {
        const Value member = run_ + first;
        group_dots_.store(member * width_ + column_, access(relay.last_dots).load(member, column_, member < count),
                          member < kernel_.members);
      }
    });
    builder_.barrier();
    builder_.if_then(j > 0, [&] { reflect(j - 1, group_dots_, kernel_.members); });
    // The last launch has no use for these, but a barrier inside a branch makes PoCL's compiler slow.
    find_dots(j);
    builder_.if_then(j < steps, [&] {
      builder_.if_then(run_ == 0,
                       [&] { access(relay.dots).store(member_, column_, total(run_dots_, runs_, column_)); });
      builder_.if_then(is_top_,
                       [&] { access(relay.diagonal).store(zero, column_, diagonal_.load(diagonal_at(j, column_))); });
      const Value has_changed = has_column_ & (column_ >= j) & (j > 0);
      const Value finished = select(is_top_, j + 1, 0);
      for (int i = 0; i < run_rows; ++i)
        columns_.store(first_row_ + i, column_, held_[i].get(), has_changed & (i >= finished) & (i < held_rows_));
    });
  }

  KernelBuilder& builder_;
  const RegisterPanel& kernel_;
  int width_;
  /// Those of a group.
  int runs_;
  Value matrix_;
  Value member_;
  Value column_;
  Value run_;
  Value first_row_;
  Value held_rows_;
  /// The thread has the first run of its matrix, in which the diagonal lies.
  Value is_top_;
  Value has_column_;
  Number zero_;
  MatrixAccess columns_;
  MatrixAccess vectors_;
  MatrixAccess taus_;
  std::vector<NumberVariable> held_;
  NumberScratch shown_;
  NumberScratch diagonal_;
  NumberScratch run_dots_;
  NumberScratch group_dots_;
};

void RegisterPanel::build(KernelBuilder& builder) const { RegisterPanelBody(builder, *this).build(); }

/// How many runs a group takes. More make each step slower, and are worth it only to keep a panel in one cluster.
int runs_of_group(const Panel& panel, const Target& target) {
  const int element_bytes = itemsize(panel.columns.dtype);
  const int64_t runs = ceil_pow2(ceil_div(panel.most_rows, run_rows));
  const int for_registers = 4096 / element_bytes / panel.width();
  const int for_shared_memory = std::min(256 / element_bytes, 32);
  const int64_t most = std::min({target.max_group_size / panel.width(), for_registers, for_shared_memory});
  const int64_t usual = std::min({runs, most, int64_t{usual_threads(target) / panel.width()}});
  const int64_t for_cluster = runs / target.max_cluster_size;
  return static_cast<int>(for_cluster <= most ? std::max(usual, for_cluster) : usual);
}

class RegisterPanelPlanner {
 public:
  RegisterPanelPlanner(Plan& plan, const Panel& panel)
      : plan_(plan), panel_(panel), dtype_(panel.columns.dtype), runs_(runs_of_group(panel, plan.target)) {}

  void plan() const {
    const Plan::Scope scope(plan_);
    const int64_t groups = groups_of(panel_.rows());
    if (groups == 1) return add_launch(Joining::none, 1, 1, [](LaunchBuilder&, RegisterPanel&) {});
    if (groups > plan_.target.max_cluster_size) return plan_steps(groups);
    const int64_t members = std::min<int64_t>(ceil_pow2(groups_of(panel_.most_rows)), plan_.target.max_cluster_size);
    const int width = panel_.width();
    const Tensor mailbox = plan_.temporary({panel_.count(), width, members + 1, itemsize(dtype_) / 4, width}, uint64);
    plan_zeros(plan_, mailbox);
    add_launch(Joining::cluster, members, members,
               [&](LaunchBuilder& launch, RegisterPanel& kernel) { kernel.mailbox = launch.write(mailbox); });
  }

 private:
  int64_t groups_of(int64_t rows) const { return ceil_div(rows, int64_t{runs_} * run_rows); }

  void add_launch(Joining joining, int64_t groups, int64_t members,
                  const std::function<void(LaunchBuilder&, RegisterPanel&)>& complete) const {
    LaunchBuilder launch(plan_, "qr_panel", panel_.count() * groups, panel_.columns.size());
    launch.group_size = runs_ * panel_.width();
    RegisterPanel kernel{.dtype = dtype_,
                         .width = panel_.width(),
                         .joining = joining,
                         .members = static_cast<int>(members),
                         .panel = pass_panel(launch, panel_),
                         .groups = launch.pass(groups)};
    complete(launch, kernel);
    launch.finish(kernel);
  }

  void plan_steps(int64_t groups) const {
    // A launch of its own adds up more sums than this.
    constexpr int most_members = 16;
    const auto rows = [&](int64_t count) { return plan_.temporary({panel_.count(), count, panel_.width()}, dtype_); };
    const std::array diagonals{rows(1), rows(1)};
    const std::array dots{rows(groups), rows(groups)};
    const Tensor totals = rows(1);
    for (int64_t j = 0; j <= panel_.steps(); ++j) {
      const Plan::Scope scope(plan_);
      const int64_t last = (j + 1) % 2;
      const Tensor& last_dots = groups > most_members ? totals : dots[last];
      if (groups > most_members && j > 0) plan_row_sums(plan_, totals, dots[last]);
      add_launch(Joining::launches, groups, most_members, [&](LaunchBuilder& launch, RegisterPanel& kernel) {
        kernel.relay = {pass_stack(launch, diagonals[last], false), pass_stack(launch, last_dots, false),
                        pass_stack(launch, diagonals[j % 2], true), pass_stack(launch, dots[j % 2], true),
                        launch.pass(last_dots.view.shape[1]),       launch.pass(j)};
      });
    }
  }

  Plan& plan_;
  const Panel& panel_;
  DType dtype_;
  int runs_;
};

}  // namespace

void plan_panel_in_registers(Plan& plan, const Panel& panel) { RegisterPanelPlanner(plan, panel).plan(); }

}  // namespace isobit::ops::orthogonal

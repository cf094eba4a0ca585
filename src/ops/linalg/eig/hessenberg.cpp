#include "block/folds.h"
#include "ops/linalg/eig/team.h"

namespace isobit::ops::orthogonal {
namespace {

Number tau_of(const EigTeam& team) { return team.notes.load(team.index(tau_note), team.index(0)); }
Number vector_at(const EigTeam& team, Value i, Value guard = {}, int lanes = 1) {
  return team.notes.load(team.index(vector_note), i, guard, lanes);
}

}  // namespace

void make_column_reflector(const EigTeam& team, Value j) {
  KernelBuilder& builder = team.builder;
  const Number zero = zero_of(builder, team.dtype);
  team.alone([&] {
    const ir::Variable largest(zero.real);
    builder.for_range(j + 1, team.size, 1,
                      [&](Value row) { largest.set(max(largest.get(), largest_part(team.work.load(row, j)))); });
    const ReflectorScale scale(largest.get());
    const auto scaled = [&](Value row) { return scale.up(team.work.load(row, j)); };
    const ir::Variable squares(zero.real);
    builder.for_range(j + 2, team.size, 1, [&](Value row) { squares.set(add_square(scaled(row), squares.get())); });
    const Reflector reflector(scaled(j + 1), squares.get());
    builder.for_range(j + 2, team.size, 1, [&](Value row) {
      team.notes.store(team.index(vector_note), row, reflector.element(scaled(row)));
      team.work.store(row, j, zero);
    });
    team.notes.store(team.index(vector_note), j + 1, number_like(zero, zero.real.like(1)));
    team.notes.store(team.index(tau_note), team.index(0), reflector.tau);
    team.work.store(j + 1, j, number_like(zero, scale.down(reflector.beta)));
  });
}

void reflect_columns(const EigTeam& team, Value j, int lanes) {
  team.for_each(j + 1, team.width, lanes, [&](Value column) {
    const auto load = [&](Value row) { return team.work.load(row, column, team.width - column, lanes); };
    const NumberVariable dot(zero_of(team.builder, team.dtype, lanes));
    team.builder.for_range(j + 1, team.size, 1, [&](Value row) {
      dot.set(multiply_add(conjugate(vector_at(team, row)), load(row), dot.get()));
    });
    const Number multiple = conjugate(tau_of(team)) * dot.get();
    team.builder.for_range(j + 1, team.size, 1, [&](Value row) {
      team.work.store(row, column, multiply_add(-vector_at(team, row), multiple, load(row)), team.width - column);
    });
  });
}

void reflect_rows(const EigTeam& team, Value j) {
  // A row's dot product is this many interleaved chains, on every device.
  constexpr int chains = 8;
  team.for_each(team.index(0), team.size, 1, [&](Value row) {
    const auto for_each_piece = [&](const std::function<void(Value, const Number&, const Number&)>& visit) {
      team.builder.for_range(j + 1, team.size, chains, [&](Value column) {
        const Value left = team.size - column;
        visit(column, team.work.load(row, column, left, chains), vector_at(team, column, left, chains));
      });
    };
    const NumberVariable dots(zero_of(team.builder, team.dtype, chains));
    for_each_piece([&](Value, const Number& x, const Number& v) { dots.set(multiply_add(x, v, dots.get())); });
    const block::Fields dot = block::fold(math::sum_reduction.combine, block::lanes_of(block::fields_of(dots.get())));
    const Number multiple = tau_of(team) * block::number_of(dot);
    for_each_piece([&](Value column, const Number& x, const Number& v) {
      team.work.store(row, column, multiply_add(-multiple, conjugate(v), x), team.size - column);
    });
  });
}

}  // namespace isobit::ops::orthogonal

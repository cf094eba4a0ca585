#include "fusion/problem.h"

#include <numeric>
#include <utility>

#include "base/text.h"

namespace isobit::fusion {

int Term::cost() const {
  if (kind == Kind::scan) return 4 * arity() * arity();
  if (op == nullptr) return kind == Kind::scalar || kind == Kind::border ? 0 : 1;
  return op->cost_in(dtype);
}

int64_t Problem::kept_pieces(int64_t width) const {
  return kept_size() / shape[kept_rank - 1] * ceil_div(shape[kept_rank - 1], width);
}

int64_t Problem::kept_size() const {
  return std::accumulate(shape.begin(), shape.begin() + kept_rank, int64_t{1}, std::multiplies());
}

int64_t Problem::reduced_size() const {
  return std::accumulate(shape.begin() + kept_rank, shape.end(), int64_t{1}, std::multiplies());
}

int64_t Problem::elements_touched(const Term& term) const {
  if (windows != nullptr && term.slot == 0) return windows->furthest();
  int64_t count = 1;
  for (int axis = 0; axis < (term.stage == Stage::result ? kept_rank : rank()); ++axis) {
    if (term.kind == Term::Kind::gather || ports[term.slot].strides[axis] != 0) count *= shape[axis];
  }
  return count;
}

int Problem::add(Term term) {
  terms.push_back(term);
  return length(terms) - 1;
}

int Problem::add(Term term, Port port) {
  constexpr std::size_t usual_ports = 4;
  term.slot = length(ports);
  ports.reserve(usual_ports);
  ports.push_back(std::move(port));
  return add(term);
}

int Problem::add(Term term, Constant scalar) {
  term.slot = length(scalars);
  scalars.push_back(scalar);
  return add(term);
}

void Problem::permute(const Axes& order) {
  shape = layout::permuted(shape, order);
  for (Port& port : ports) port.strides = layout::permuted(port.strides, order);
}

void Problem::move_axis(int from, int to) {
  if (from == to) return;
  Axes order = layout::axes_in_order(rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  permute(order);
}

void Problem::merge_axes() {
  // These know their axes by place.
  if (grouping.axis != Grouping::Axis::none || windows != nullptr) return;
  SmallVector<Strides*> strides(ports.size());
  std::ranges::transform(ports, strides.begin(), [](Port& port) { return &port.strides; });
  const auto insert_unit_axis = [&](int axis) {
    shape.insert(shape.begin() + axis, 1);
    for (Strides* steps : strides) steps->insert(steps->begin() + axis, 0);
  };
  if (layout::merge_axes(shape, strides, kept_rank, rank()) == 0 && reduces(terms)) insert_unit_axis(kept_rank);
  kept_rank = layout::merge_axes(shape, strides, 0, kept_rank);
  if (kept_rank == 0) insert_unit_axis(kept_rank++);
}

void Problem::gather_as_bits() {
  for (int id = 0; id < length(terms); ++id) {
    if (terms[id].kind != Term::Kind::gather || terms[id].dtype == complex128) continue;
    const auto uses_it = [&](const Term& user) { return std::ranges::count(user.operands, id) > 0; };
    if (std::ranges::any_of(terms, [&](const Term& user) { return uses_it(user) && user.kind != Term::Kind::store; }))
      continue;
    terms[id].dtype = bits_dtype(terms[id].dtype);
    for (Term& user : terms) user.dtype = uses_it(user) ? terms[id].dtype : user.dtype;
  }
}

Terms Problem::along(int axis) const {
  Terms varying;
  SmallVector<bool> varies;
  for (const Term& term : terms) {
    varies.push_back(term.kind == Term::Kind::store || (term.has_port() && ports[term.slot].strides[axis] != 0) ||
                     std::ranges::any_of(term.operands, [&](int id) { return id >= 0 && varies[id]; }));
    if (varies.back()) varying.push_back(term);
  }
  return varying;
}

int Problem::copy_term(const Problem& source, int id, const SmallVector<int>& renamed) {
  Term term = source.terms[id];
  for (int& operand : term.operands) operand = operand < 0 ? operand : renamed[operand];
  if (term.has_port()) return add(term, source.ports[term.slot]);
  return term.kind == Term::Kind::scalar ? add(term, source.scalars[term.slot]) : add(term);
}

void Problem::keep_stores(const std::function<bool(int)>& is_kept) {
  SmallVector<bool> live(terms.size(), false);
  for (int id = length(terms) - 1; id >= 0; --id) {
    if (terms[id].kind == Term::Kind::store) live[id] = is_kept(id);
    for (const int operand : terms[id].operands) {
      if (live[id] && operand >= 0) live[operand] = true;
    }
  }
  Problem pruned{.shape = shape,
                 .kept_rank = kept_rank,
                 .block = block,
                 .buffer_count = buffer_count,
                 .windows = windows,
                 .longest_chain = longest_chain};
  SmallVector<int> renamed(terms.size());
  for (int id = 0; id < length(terms); ++id) {
    if (live[id]) renamed[id] = pruned.copy_term(*this, id, renamed);
  }
  *this = std::move(pruned);
}

bool reduces(const Terms& terms) {
  return std::ranges::any_of(terms, [](const Term& term) { return term.reduction != nullptr; });
}

bool scans(const Terms& terms) { return std::ranges::count(terms, Term::Kind::scan, &Term::kind) > 0; }

bool gathers(const Terms& terms) { return std::ranges::count(terms, Term::Kind::gather, &Term::kind) > 0; }

bool multiplies(const Terms& terms) { return terms.size() > 2 && terms[2].kind == Term::Kind::matmul; }

bool spreads(const Terms& terms) {
  return std::ranges::any_of(terms, [&](const Term& term) {
    return (term.stage == Stage::element || term.kind == Term::Kind::reduce) &&
           std::ranges::any_of(term.operands, [&](int id) { return id >= 0 && terms[id].stage == Stage::result; });
  });
}

SmallVector<int> passes_of(const Terms& terms) {
  SmallVector<int> passes(terms.size(), 0);
  for (int id = 0; id < length(terms); ++id) {
    const Term& term = terms[id];
    const bool reads_elements = term.stage == Stage::element || term.kind == Term::Kind::reduce;
    for (const int operand : term.inputs()) {
      const bool is_spread = reads_elements && terms[operand].stage == Stage::result;
      passes[id] = std::max(passes[id], passes[operand] + (is_spread ? 1 : 0));
    }
  }
  return passes;
}

int pass_count(const Terms& terms) { return std::ranges::max(passes_of(terms)) + 1; }

int cost(const Terms& terms) {
  int total = 0;
  for (const Term& term : terms) total += term.stage == Stage::element ? term.cost() : 0;
  return std::max(total, 1);
}

std::string name(const Terms& terms) {
  constexpr std::size_t most_words = 8;
  std::vector<std::string_view> words;
  for (const Term& term : terms) {
    const bool moves = term.kind == Term::Kind::gather || term.kind == Term::Kind::border;
    if (term.op == nullptr && term.reduction == nullptr && !moves) continue;
    const std::string_view word = term.op != nullptr                ? term.op->name
                                  : term.kind == Term::Kind::matmul ? "matmul"
                                  : term.reduction != nullptr       ? term.reduction->name
                                  : term.kind == Term::Kind::border ? "shift"
                                                                    : "gather";
    if (std::ranges::find(words, word) != words.end()) continue;
    // The last word says most: it is the reduction, if there is one.
    if (words.size() == most_words) words.pop_back();
    words.push_back(word);
  }
  // Beside other ops, a copy does nothing.
  if (words.size() > 1) std::erase(words, "copy");
  return words.empty() ? "fill" : join(words, "_");
}

}  // namespace isobit::fusion

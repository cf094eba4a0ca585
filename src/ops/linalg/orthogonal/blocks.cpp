#include "ops/linalg/orthogonal/steps.h"
#include "ops/linalg/products.h"

// Reflectors are applied in blocks, as I - V T Vᴴ, so that nearly all the work is matrix products.
namespace isobit::ops {
namespace orthogonal {
namespace {

/// The reflectors of each block.
std::vector<Span> blocks_of(int64_t reflectors) {
  const int64_t width = reflectors <= 256 ? panel_width : reflectors <= 2048 ? 128 : widest_block;
  std::vector<Span> blocks;
  for (int64_t first = 0; first < reflectors; first += width)
    blocks.push_back({first, std::min(first + width, reflectors)});
  return blocks;
}

/// Some consecutive reflectors, from the row at which the first starts.
struct ReflectorBlock {
  ReflectorBlock(const Reflectors& all, Span which)
      : rows{which.first, all.vectors.view.shape[1]}, vectors(submatrix(all.vectors, rows, which)), taus(all.taus) {
    taus.view.shape[1] = which.size();
    taus.view.offset += which.first * taus.view.strides[1];
  }

  Tensor make_triangle(Plan& plan) const {
    const Shape& shape = taus.view.shape;
    const Tensor triangle = plan.temporary({shape[0], shape[1], shape[1]}, taus.dtype);
    plan_triangle(plan, triangle, vectors, taus);
    return triangle;
  }

  /// Subtracts V (T (Vᴴ c)) from these columns of `matrices`.
  void apply(Plan& plan, const Multiplicand& triangle, const Tensor& matrices, Span columns) const {
    const Plan::Scope scope(plan);
    const Tensor c = submatrix(matrices, rows, columns);
    const auto temporary = [&] {
      return padded_temporary(plan, c.view.shape[0], taus.view.shape[1], columns.size(), c.dtype);
    };
    const Tensor dots = temporary();
    const Tensor multiples = temporary();
    plan_product(plan, dots, adjoint(vectors), c);
    plan_product(plan, multiples, triangle, dots);
    plan_subtract_product(plan, c, vectors, multiples);
  }

  Span rows;
  Tensor vectors;
  Tensor taus;
};

/// Factors the columns of one block, panel by panel.
void plan_block(Plan& plan, const Tensor& work, const Reflectors& reflectors, Span block) {
  const int64_t columns = work.view.shape[2];
  for (int64_t first = block.first; first < block.end; first += panel_width) {
    const Plan::Scope scope(plan);
    const Span own{first, std::min(first + panel_width, block.end)};
    const ReflectorBlock narrow(reflectors, own);
    const Panel panel{submatrix(work, narrow.rows, own), narrow.vectors, narrow.taus, work.view.shape[1],
                      static_cast<int>(std::min<int64_t>(columns, panel_width))};
    (plan.target.max_group_size >= panel_width ? plan_panel_in_registers : plan_panel_by_rows)(plan, panel);
    if (own.end < block.end) narrow.apply(plan, adjoint(narrow.make_triangle(plan)), work, {own.end, block.end});
  }
}

/// Where the vectors are columns of their own, a panel stores each in one piece.
Tensor vectors_temporary(Plan& plan, const Tensor& like, int64_t reflectors) {
  return transposed(padded_temporary(plan, like.view.shape[0], reflectors, like.view.shape[1], like.dtype));
}

/// With `is_identity`, `c` starts as columns of the identity, and no block changes those before its own.
void plan_blocks(Plan& plan, const Reflectors& reflectors, const Tensor& c, bool is_adjoint, bool is_identity) {
  const std::vector<Span> blocks = blocks_of(reflectors.taus.view.shape[1]);
  for (int done = 0; done < length(blocks); ++done) {
    const Plan::Scope scope(plan);
    const int number = is_adjoint ? done : length(blocks) - 1 - done;
    const ReflectorBlock block(reflectors, blocks[number]);
    const Tensor triangle =
        number < length(reflectors.triangles) ? reflectors.triangles[number] : block.make_triangle(plan);
    block.apply(plan, is_adjoint ? adjoint(triangle) : Multiplicand(triangle), c,
                {is_identity ? blocks[number].first : 0, c.view.shape[2]});
  }
}

}  // namespace

Tensor padded_temporary(Plan& plan, int64_t count, int64_t rows, int64_t columns, DType dtype) {
  const int64_t line = 128 / itemsize(dtype);
  const int64_t pitch = columns < 8 * line ? columns : (ceil_div(columns, line) | 1) * line;
  return submatrix(plan.temporary({count, rows, pitch}, dtype), {0, rows}, {0, columns});
}

}  // namespace orthogonal

Reflectors plan_qr(Plan& plan, const Tensor& a, const Tensor& r) {
  const Shape& shape = a.view.shape;
  const int64_t k = std::min(shape[1], shape[2]);
  Reflectors reflectors{orthogonal::vectors_temporary(plan, a, k), plan.temporary({shape[0], k}, a.dtype)};
  if (orthogonal::is_small(a)) {
    orthogonal::plan_small_qr(plan, a, {}, r, reflectors);
    return reflectors;
  }
  const Tensor work = orthogonal::padded_temporary(plan, shape[0], shape[1], shape[2], a.dtype);
  const Tensor largest = orthogonal::plan_scaling(plan, work, a);
  plan_zeros(plan, submatrix(reflectors.vectors, {0, k}, {0, k}));
  for (const Span own : orthogonal::blocks_of(k)) {
    orthogonal::plan_block(plan, work, reflectors, own);
    if (own.end == shape[2]) break;
    const orthogonal::ReflectorBlock block(reflectors, own);
    block.apply(plan, adjoint(reflectors.triangles.emplace_back(block.make_triangle(plan))), work, {own.end, shape[2]});
  }
  orthogonal::plan_unscaling(plan, r, work, largest);
  return reflectors;
}

Reflectors plan_unpack_reflectors(Plan& plan, const Tensor& stored, const Tensor& taus) {
  const Tensor vectors = orthogonal::vectors_temporary(plan, stored, taus.view.shape[1]);
  orthogonal::plan_below_diagonal(plan, vectors, stored);
  return {vectors, taus};
}

void plan_apply_reflectors(Plan& plan, const Reflectors& reflectors, const Tensor& c, bool is_adjoint) {
  orthogonal::plan_blocks(plan, reflectors, c, is_adjoint, false);
}

void plan_form_reflectors(Plan& plan, const Reflectors& reflectors, const Tensor& q) {
  orthogonal::plan_identity(plan, q);
  orthogonal::plan_blocks(plan, reflectors, q, false, true);
}

}  // namespace isobit::ops

#pragma once

// A *pass* is one launch. It reads many sequences, which are its *lines*, takes each through some steps without leaving
// the chip, and writes them.

#include "ops/fft/arithmetic.h"
#include "ops/kernel_builder.h"

namespace isobit::fft {

/// The lines that a pass reads or writes. Everything here counts parts, of which a complex number has two.
struct Lines {
  enum class Form : std::uint8_t {
    real,     // an element has no imaginary part in memory
    aligned,  // its parts are neighbours, which one access can move
    apart,    // they are `to_imag` apart
  };

  int slot;
  DType dtype;
  Form form;
  int64_t offset;
  /// From one line to the next, along each axis of the lines.
  Strides strides;
  /// From one element to the next, and from its real part to its imaginary one.
  int64_t step;
  int64_t to_imag;
  /// A line has `size` elements. If twice that is more than `stored`, the remaining parts read as zeros.
  int64_t size;
  int64_t stored;

  int parts() const { return form == Form::real ? 1 : 2; }
  /// Whether a line's elements are closer to each other than to those of the next line.
  bool runs_along() const { return strides.back() == 0 || std::abs(step) <= std::abs(strides.back()); }
};

/// A tensor's lines along an axis, each of `size` elements or pairs. That axis keeps its place, with a stride of 0.
Lines lines_of(const ops::Tensor& x, int axis, bool has_pairs, int64_t size);

struct Pass {
  /// It joins the axes of the lines where it can. `frequencies` is 1 for the axis of the frequency, and else 0.
  Pass(Lines from, Lines to, Shape line_sizes, Strides frequencies = {});

  Lines in;
  Lines out;
  /// The axes of the lines. There is at least one.
  Shape sizes;
  /// See Subsequence. The frequency is the line's index along this axis, if it is not -1.
  int64_t span = 1;
  int frequency_axis = -1;
  std::vector<Step> steps{};
  /// They apply to the results of the last step, and none reads another element.
  Maps last_maps{};
  /// For each axis that it transforms, the table and the bits of the norm's factor.
  std::vector<ops::Tensor> tables{};
  std::vector<uint64_t> scales{};

  /// Adds the steps for some piles of the latest table's recipe, on sequences of `size` elements.
  void add_piles(const Recipe& recipe, int first, int last, int64_t size, Maps before, Step::Block block = {});

  DType dtype() const { return tables[0].dtype; }
  int64_t line_count() const { return layout::element_count(sizes); }
  /// Whether it reads or writes neighbouring lines together, as it does columns.
  bool goes_across() const { return !in.runs_along() || !out.runs_along(); }
  int element_bytes() const { return itemsize(dtype()); }
  /// The most elements of a line at any step.
  int64_t longest() const;
};

/// Lines as a kernel sees them.
struct Port {
  int memory;
  Lines::Form form;
  int64_t size;
  bool runs_along;
  /// Whether the parts of a line are contiguous, and whether the elements of neighbouring lines are.
  bool is_dense;
  bool is_dense_across;
  bool is_padded;
  ir::Argument offset;
  ir::ArgumentList strides;
  ir::Argument step;
  ir::Argument to_imag;
  ir::Argument stored;

  int parts() const { return form == Lines::Form::real ? 1 : 2; }
};

/// One line of a port, or on a CPU a vector of neighbouring lines.
class Line {
 public:
  /// `guard` says whether the line exists, or counts the lanes that do.
  Line(ir::Builder& builder, const Port& port, std::span<const Value> indices, Value guard, int lanes = 1);

  Number load(const Position& at) const;
  /// `guard`, if it exists, is a bool.
  void store(const Position& at, const Number& value, Value guard = {}) const;
  Value start() const { return start_; }

 private:
  ir::Address address_of(const Position& at, int part, Value guard) const;
  bool moves_both_parts() const;

  ir::Builder& builder_;
  const Port& port_;
  Value start_;
  Value guard_;
  int lanes_;
};

/// What the kernels of all passes have in common.
struct PassKernel {
  Port in;
  Port out;
  ir::ArgumentList sizes;
  /// The dtype that lines and frequencies are counted in.
  DType index;
  int64_t span;
  int frequency_axis;
  std::vector<Step> steps;
  Maps last_maps;
  std::vector<int> tables;
  DType part;
  ir::ArgumentList scales;

  Arithmetic arithmetic(ir::Builder& builder, int table) const {
    return {builder, tables[table], builder.arguments(scales, part)};
  }
};

/// Passes the pass's buffers and arguments to a launch.
PassKernel kernel_of(ops::LaunchBuilder& launch, const Pass& pass);

/// Whether one launch can do a pass, and would be quicker than two that each did some of its steps.
bool suits_gpu(const Pass& pass, const Target& target);
bool suits_cpu(const Pass& pass, const Target& target);
inline bool suits(const Pass& pass, const Target& target) {
  return (target.is_gpu() ? suits_gpu : suits_cpu)(pass, target);
}

void plan_on_gpu(ops::Plan& plan, Pass pass);
void plan_on_cpu(ops::Plan& plan, Pass pass);
inline void plan_pass(ops::Plan& plan, const Pass& pass) {
  (plan.target.is_gpu() ? plan_on_gpu : plan_on_cpu)(plan, pass);
}
/// Launches a pass that has only its `last_maps`, which may be any. A thread takes an element, so lines may be long.
void plan_maps(ops::Plan& plan, const Pass& pass);

}  // namespace isobit::fft

#include "block/folds.h"
#include "ops/fft/pass.h"

// Each lane of a vector has a line of its own, so the steps need no shuffles. A group copies a few vectors of lines
// into scratch memory, takes each through the steps, and copies them out.
namespace isobit::fft {
namespace {

int lanes_for(const Pass& pass, const Target& target) {
  return std::min(target.vector_bytes, 64) / itemsize(part_dtype(pass.dtype()));
}

/// Vectors of lines in scratch memory. Each element is a vector of real parts, and then one of imaginary parts.
struct Scratch {
  ir::Builder& builder;
  int memory;
  int lanes;
  Value start;

  ir::Address part_at(Value part) const { return {memory, start + part * lanes}; }
  Number load(const Position& at) const {
    const Value part = at.base * 2 + at.shift * 2;
    return {builder.load(part_at(part), lanes), builder.load(part_at(part + 1), lanes)};
  }
  void store(const Position& at, const Number& value, Value guard = {}) const {
    ir::Address address = part_at(at.base * 2 + at.shift * 2);
    address.guard = guard;
    builder.store(address, splat(value.real, lanes));
    builder.store(address.from_lane(lanes), splat(value.imag, lanes));
  }
};

struct CpuPassKernel {
  PassKernel pass;
  int lanes;
  int vectors;
  /// The room for one vector of lines, in elements.
  int64_t pitch;

  /// The lines of one vector, and the two buffers that its steps go back and forth between.
  struct Bundle {
    std::vector<Value> indices;
    Value count;
    std::array<Scratch, 2> buffers;
  };

  /// Loads or stores a square at a time, which has some parts of each line.
  void for_each_square(ops::KernelBuilder& builder, const Port& port, const Bundle& bundle,
                       const std::function<void(Value first_part, std::span<const ir::Address>)>& visit) const {
    const Value start = Line(builder, port, bundle.indices, {}).start();
    const Value stride = builder.arguments(port.strides).back();
    const Value stored = (builder.argument(port.stored) * port.parts()) >> 1;
    builder.for_range(0, builder.integer(port.size * port.parts()), lanes, [&](Value part) {
      std::vector<ir::Address> rows;
      for (int lane = 0; lane < lanes; ++lane) {
        // Lanes past the last line repeat it.
        rows.push_back({port.memory, start + min(bundle.count - 1, lane) * stride + part});
        if (port.is_padded || port.size * port.parts() % lanes != 0) rows.back().guard = stored - part;
      }
      visit(part, rows);
    });
  }

  void transpose_in(ops::KernelBuilder& builder, const Bundle& bundle) const {
    const Scratch& to = bundle.buffers[0];
    for_each_square(builder, pass.in, bundle, [&](Value part, std::span<const ir::Address> rows) {
      std::vector<Value> square;
      for (const ir::Address& row : rows) square.push_back(builder.load(row, lanes));
      square = block::transpose(square);
      for (int i = 0; i < lanes; ++i) {
        if (pass.in.parts() == 2) {
          builder.store(to.part_at(part + i), square[i]);
        } else {
          to.store({part, i}, {square[i], square[i].like(0)});
        }
      }
    });
  }

  void transpose_out(ops::KernelBuilder& builder, const Bundle& bundle) const {
    const Scratch& from = bundle.buffers[pass.steps.size() % 2];
    for_each_square(builder, pass.out, bundle, [&](Value part, std::span<const ir::Address> rows) {
      std::vector<Value> square(lanes);
      for (int i = 0; i < lanes; ++i) {
        const Value clamped = min(part + i, pass.out.size * pass.out.parts() - 1);
        square[i] = builder.load(from.part_at(clamped * (2 / pass.out.parts())), lanes);
      }
      square = block::transpose(square);
      // A repeated line is stored first, so that the last line's own lane has the last word.
      for (int lane = lanes - 1; lane >= 0; --lane) builder.store(rows[lane], canonical(square[lane]));
    });
  }

  void run_steps(ops::KernelBuilder& builder, const Bundle& bundle) const {
    Subsequence part{.span = pass.span, .lanes = lanes};
    if (pass.frequency_axis >= 0) part.frequency = bundle.indices[pass.frequency_axis];
    if (pass.frequency_axis == pass.sizes.count - 1) part.lane_count = bundle.count;
    for (int i = 0; i < length(pass.steps); ++i) {
      const Arithmetic arithmetic = pass.arithmetic(builder, pass.steps[i].table);
      const Reader read = [&](const Position& at) { return bundle.buffers[i % 2].load(at); };
      builder.for_range(0, builder.integer(pass.steps[i].items()), 1, [&](Value item) {
        const bool is_last = i + 1 == length(pass.steps);
        for (const Output& output : arithmetic.run(pass.steps[i], item, read, part)) {
          bundle.buffers[1 - i % 2].store(
              output.position, is_last ? arithmetic.through(pass.last_maps, output) : output.value, output.guard);
        }
      });
    }
  }

  void build(ops::KernelBuilder& builder) const {
    const int64_t buffer = pitch * 2 * lanes;
    const int memory = builder.scratch(pass.part, static_cast<int>(2 * buffer * vectors));
    builder.make_dynamic(memory);
    std::vector<Value> sizes = builder.arguments(pass.sizes);
    const Value width = std::exchange(sizes.back(), block::divide_up(sizes.back(), vectors * lanes));
    const std::vector<Value> group = block::unravel({}, builder.group(), sizes);
    const Value first = group.back() * (vectors * lanes);
    const auto for_each_bundle = [&](const std::function<void(const Bundle&)>& visit) {
      builder.for_range(first, min(first + vectors * lanes, width), lanes, [&](Value line) {
        const Value start = (line - first) * (2 * buffer / lanes);
        Bundle bundle{group,
                      width - line,
                      {Scratch{builder, memory, lanes, start}, Scratch{builder, memory, lanes, start + buffer}}};
        bundle.indices.back() = line;
        visit(bundle);
      });
    };
    // Across the lines, all the group's vectors of an element are moved together, since they share pages.
    const auto for_each_element = [&](const Port& port, const auto& visit) {
      builder.for_range(0, builder.integer(port.size), 1, [&](Value position) {
        for_each_bundle([&](const Bundle& bundle) {
          visit(Line(builder, port, bundle.indices, bundle.count, lanes), bundle, Position{position});
        });
      });
    };

    if (!pass.in.is_dense) {
      for_each_element(pass.in, [](const Line& line, const Bundle& bundle, const Position& at) {
        bundle.buffers[0].store(at, line.load(at));
      });
    }
    for_each_bundle([&](const Bundle& bundle) {
      if (pass.in.is_dense) transpose_in(builder, bundle);
      run_steps(builder, bundle);
      if (pass.out.is_dense) transpose_out(builder, bundle);
    });
    if (!pass.out.is_dense) {
      for_each_element(pass.out, [&](const Line& line, const Bundle& bundle, const Position& at) {
        line.store(at, bundle.buffers[pass.steps.size() % 2].load(at));
      });
    }
  }
};

/// Lanes run along the last axis of the lines. If that is too short for them, the longest takes its place.
void choose_lane_axis(Pass& pass, int lanes) {
  const int last = length(pass.sizes) - 1;
  const auto longest = static_cast<int>(std::ranges::max_element(pass.sizes) - pass.sizes.begin());
  if (2 * pass.sizes[last] >= lanes) return;
  for (Shape* list : {&pass.sizes, &pass.in.strides, &pass.out.strides}) std::swap((*list)[longest], (*list)[last]);
  if (pass.frequency_axis == longest || pass.frequency_axis == last) pass.frequency_axis ^= longest ^ last;
}

}  // namespace

bool suits_cpu(const Pass& pass, const Target& target) {
  // A second pass over memory costs more than scratch memory that overflows the second cache a little.
  constexpr int64_t most_bytes = 1 << 20;
  constexpr int64_t longest_alone = 512;
  const int lanes = lanes_for(pass, target);
  // Parts of a lone line can fill the lanes.
  const bool leaves_lanes_idle = 2 * std::ranges::max(pass.sizes) < lanes && pass.longest() > longest_alone;
  return pass.longest() * lanes * pass.element_bytes() <= most_bytes && !leaves_lanes_idle;
}

void plan_on_cpu(ops::Plan& plan, Pass pass) {
  const int lanes = lanes_for(pass, plan.target);
  choose_lane_axis(pass, lanes);
  // A transposed square may reach past the end of a line. An odd pitch also spreads the buffers over the cache's sets.
  const int64_t pitch = (pass.longest() + lanes) | 1;
  const int64_t group_bytes = pass.goes_across() ? 128 << 10 : 8 << 10;
  const auto vectors =
      static_cast<int>(std::clamp<int64_t>(group_bytes / (pitch * lanes * pass.element_bytes()), 1, 8));
  const int64_t groups = pass.line_count() / pass.sizes.back() * ceil_div(pass.sizes.back(), int64_t{vectors} * lanes);
  ops::LaunchBuilder launch(plan, "fft", groups, pass.line_count() * pass.longest());
  launch.work *= 2 * length(pass.steps);
  launch.finish(CpuPassKernel{kernel_of(launch, pass), lanes, vectors, pitch});
}

}  // namespace isobit::fft

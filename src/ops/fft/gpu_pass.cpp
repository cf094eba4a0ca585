#include <numeric>

#include "base/check.h"
#include "ops/fft/pass.h"

// A group takes a few lines. Between two steps, its threads exchange their results through shared memory. The first
// step reads the input itself, and the last one writes the output.
namespace isobit::fft {
namespace {

/// What the banks of shared memory deliver at once.
constexpr int bank_row_bytes = 128;
/// The least that global memory moves at once.
constexpr int sector_bytes = 32;

/// Gaps in a line of shared memory, so that threads which write with an even stride use different banks.
struct Gaps {
  int64_t every = 1;
  int64_t size = 0;

  Gaps() = default;
  Gaps(const Step& writer, int element_bytes) {
    const int banks = bank_row_bytes / element_bytes;
    const int64_t span = writer.span * writer.block.inner;
    // After a copy, it is the readers that may have an even stride.
    if ((writer.pile % 2 != 0 && writer.pile > 1) || span >= banks || banks % span != 0) return;
    every = std::lcm<int64_t>(span * writer.pile, banks);
    size = span;
  }

  int64_t place_of(int64_t position) const { return position + position / every * size; }
  Value place_of(Value position) const { return position + block::divide(position, every).first * size; }
};

/// How a group is laid over its lines.
struct GroupShape {
  int lines;
  int threads_per_line;
  /// From one line to the next in shared memory, in elements.
  int64_t pitch;
};

struct GpuPassKernel {
  PassKernel pass;
  GroupShape shape;

  /// A thread's line, and its number among that line's threads.
  struct Seat {
    Value line;
    Value number;
    std::vector<Value> indices;
    Value exists;
  };

  /// Neighbouring threads touch neighbouring elements of this port.
  Seat seat_for(ops::KernelBuilder& builder, const Port& port) const {
    const auto [slow, fast] = block::divide(builder.thread(), port.runs_along ? shape.threads_per_line : shape.lines);
    Seat seat{port.runs_along ? slow : fast, port.runs_along ? fast : slow, {}, {}};
    if (shape.lines == 1) seat.line = fast.like(0);
    const std::vector<Value> sizes = builder.arguments(pass.sizes, pass.index);
    seat.indices =
        block::unravel({}, builder.group_id(pass.index) * shape.lines + convert(seat.line, pass.index), sizes);
    if (shape.lines > 1) seat.exists = seat.indices[0] < sizes[0];
    return seat;
  }

  /// Computes all of a thread's items. Past the last item, it computes that one again and keeps nothing.
  std::vector<Output> run(ir::Builder& builder, const Step& step, const Seat& seat, const Reader& read) const {
    const Arithmetic arithmetic = pass.arithmetic(builder, step.table);
    const Subsequence part{pass.span, pass.frequency_axis < 0 ? Value() : frequency_of(seat)};
    std::vector<Output> outputs;
    for (int64_t first = 0; first < step.items(); first += shape.threads_per_line) {
      const Value item = seat.number + first;
      const bool is_partial = first + shape.threads_per_line > step.items();
      for (Output output : arithmetic.run(step, is_partial ? min(item, step.items() - 1) : item, read, part)) {
        if (is_partial)
          output.guard = output.guard.exists() ? output.guard & (item < step.items()) : item < step.items();
        outputs.push_back(output);
      }
    }
    return outputs;
  }

  /// A line past the last has an index out of range, and must not read past the table.
  Value frequency_of(const Seat& seat) const { return min(seat.indices[pass.frequency_axis], pass.span - 1); }

  void write_results(ops::KernelBuilder& builder, const Seat& seat, std::span<const Output> outputs) const {
    const Arithmetic arithmetic = pass.arithmetic(builder, pass.steps.back().table);
    const Line line(builder, pass.out, seat.indices, seat.exists);
    for (const Output& output : outputs) {
      if (output.position.shift >= pass.out.size) continue;
      Value guard = output.guard;
      if (pass.out.size < pass.steps.back().elements()) {
        const Value is_wanted = output.position.value() < pass.out.size;
        guard = guard.exists() ? guard & is_wanted : is_wanted;
      }
      line.store(output.position, arithmetic.through(pass.last_maps, output), guard);
    }
  }

  void build(ops::KernelBuilder& builder) const {
    const int element_bytes = 2 * itemsize(pass.part);
    const auto elements = static_cast<int>(shape.lines * shape.pitch);
    const int shared = pass.steps.size() > 1 ? builder.scratch(pass.part, 2 * elements) : -1;
    if (shared >= 0 && elements * element_bytes > plain_shared_bytes) builder.make_dynamic(shared);

    Seat seat = seat_for(builder, pass.in);
    const Line source(builder, pass.in, seat.indices, seat.exists);
    Reader read = [&](const Position& at) { return source.load(at); };
    for (int i = 0; i + 1 < length(pass.steps); ++i) {
      const std::vector<Output> outputs = run(builder, pass.steps[i], seat, read);
      const Gaps gaps(pass.steps[i], element_bytes);
      if (i > 0) builder.barrier();
      // No gap lies among the results of one item.
      for (const auto& [at, value, guard] : outputs) {
        const Value place = seat.line * shape.pitch + gaps.place_of(at.base) + at.shift;
        block::store_interleaved(builder, {.memory = shared, .index = place, .guard = guard}, value);
      }
      builder.barrier();
      if (i + 2 == length(pass.steps)) seat = seat_for(builder, pass.out);
      read = [&, gaps](const Position& at) {
        const Value place =
            at.shift % gaps.every == 0 ? gaps.place_of(at.base) + gaps.place_of(at.shift) : gaps.place_of(at.value());
        return block::load_interleaved(builder, {shared, seat.line * shape.pitch + place}, 1);
      };
    }
    write_results(builder, seat, run(builder, pass.steps.back(), seat, read));
  }
};

/// Adds steps that only copy, where the threads of the first or the last step would touch memory badly.
std::vector<Step> with_copies(const Pass& pass) {
  std::vector<Step> steps = pass.steps;
  const int sector = sector_bytes / pass.element_bytes();
  const auto is_scattered = [&](const Lines& lines, const Step& step) {
    return step.is_loop() || (lines.runs_along() && step.items_in_a_sequence() * step.block.inner < sector &&
                              step.elements() > sector && step.pile > 1);
  };
  if (is_scattered(pass.in, steps.front())) {
    const Step copy{.size = steps[0].size, .maps = std::exchange(steps[0].maps, {}), .block = steps[0].block};
    steps[0].block.middle = copy.size;
    steps.insert(steps.begin(), copy);
  }
  if (is_scattered(pass.out, steps.back()) || (steps.size() == 1 && pass.in.runs_along() != pass.out.runs_along()))
    steps.push_back({.size = pass.out.size, .table = steps.back().table});
  return steps;
}

/// A thread takes one of the largest piles, or in a long line of complex64 two, for which it still has registers.
int64_t threads_for_a_line(const Pass& pass, std::span<const Step> steps, const Target& target) {
  constexpr int elements_in_a_loop = 8;
  const Step& widest = *std::ranges::max_element(steps, {}, &Step::pile);
  const int64_t threads = ceil_div(std::ranges::max(steps, {}, &Step::elements).elements(),
                                   widest.is_loop() ? elements_in_a_loop : widest.pile);
  if (threads > ops::usual_threads(target) && pass.dtype() == complex64) return ceil_div(threads, 2);
  // Enough to fill a sector, if a step is there to copy.
  return steps.size() > 1 && !pass.goes_across() ? std::max<int64_t>(threads, sector_bytes / pass.element_bytes())
                                                 : threads;
}

/// The shape of a group, or one with no lines if not even a few fit.
GroupShape shape_of(const Pass& pass, std::span<const Step> steps, const Target& target) {
  const int bytes = pass.element_bytes();
  const int banks = bank_row_bytes / bytes;
  // Past this, a thread would have too few registers.
  const int most_threads = std::min(target.max_group_size, pass.dtype() == complex64 ? 1024 : 512);
  if (threads_for_a_line(pass, steps, target) > most_threads) return {};
  const auto threads = static_cast<int>(threads_for_a_line(pass, steps, target));
  int64_t pitch = 0;
  for (const Step& step : steps) pitch = std::max(pitch, Gaps(step, bytes).place_of(step.elements() - 1) + 1);

  const bool is_across = pass.goes_across();
  const auto with_lines = [&](int lines) {
    // The lines that a warp touches together then start in different banks.
    const int64_t stagger = is_across ? std::max(banks / lines, 1) : threads;
    const bool is_staggered = lines > 1 && (is_across || threads < banks);
    return GroupShape{lines, threads, is_staggered ? pitch + ((stagger - pitch) % banks + banks) % banks : pitch};
  };
  const auto fits = [&](int lines, int64_t room) {
    const int64_t needed = round_up(lines * with_lines(lines).pitch * bytes, ir::Memory::dynamic_alignment);
    return lines * threads <= most_threads && (steps.size() == 1 || needed <= room);
  };
  const auto neighbours = static_cast<int>(ceil_pow2(std::min<int64_t>(pass.sizes.back(), banks)));
  int lines = is_across ? std::min(neighbours, sector_bytes / bytes) : 1;
  if (!fits(lines, target.shared_bytes)) return {};
  // Wider groups use whole cache lines, but three should fit on a multiprocessor, to hide each other's waits.
  const int third = std::max(target.shared_bytes / 3, plain_shared_bytes);
  while (is_across && lines < neighbours && fits(2 * lines, third)) lines *= 2;
  while (2 * lines * threads <= ops::usual_threads(target) && lines < pass.line_count() &&
         fits(2 * lines, plain_shared_bytes))
    lines *= 2;
  return with_lines(lines);
}

}  // namespace

bool suits_gpu(const Pass& pass, const Target& target) { return shape_of(pass, with_copies(pass), target).lines > 0; }

void plan_on_gpu(ops::Plan& plan, Pass pass) {
  pass.steps = with_copies(pass);
  const GroupShape shape = shape_of(pass, pass.steps, plan.target);
  require<DeviceError>(shape.lines > 0, "fft: groups of {} threads are too small for a factor of {}; use the CPU",
                       plan.target.max_group_size, pass.longest());
  ops::LaunchBuilder launch(plan, "fft", ceil_div(pass.line_count(), shape.lines), pass.line_count() * pass.longest());
  launch.group_size = shape.lines * shape.threads_per_line;
  launch.finish(GpuPassKernel{kernel_of(launch, pass), shape});
}

}  // namespace isobit::fft

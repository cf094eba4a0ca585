#include "fusion/matmul/window_reader.h"

#include <bit>

#include "block/group.h"

namespace isobit::fusion {
namespace {

/// The reciprocal is rounded up to 32 bits, which is exact for every dividend of 31 bits.
DivisorArguments pass_divisor(runtime::Launch& launch, uint64_t divisor) {
  const auto shift = static_cast<int>(31 + std::bit_width(divisor - 1));
  return {launch.pass(divisor), launch.pass(((uint64_t{1} << shift) + divisor - 1) / divisor), launch.pass(shift)};
}

}  // namespace

WindowArguments pass_windows(runtime::Launch& launch, const Windows& windows) {
  WindowArguments all{true, windows.rows, launch.pass(windows.sample_stride), pass_divisor(launch, windows.channels)};
  for (const WindowAxis& axis : windows.axes) {
    all.axes.push_back({.size = launch.pass(axis.size),
                        .stride = launch.pass(axis.stride),
                        .positions = pass_divisor(launch, axis.positions),
                        .taps = pass_divisor(launch, axis.taps),
                        .start = launch.pass(axis.start),
                        .step = launch.pass(axis.step),
                        .dilation = launch.pass(axis.dilation)});
  }
  return all;
}

WindowReader::WindowReader(Body& body, const WindowArguments& arguments, int memory, Value origin, Value first_row,
                           Value first_k)
    : are_rows_taps_(arguments.rows == Windows::Rows::taps),
      memory_(memory),
      origin_(origin),
      first_row_(first_row),
      first_k_(first_k),
      sample_stride_(body.index(arguments.sample_stride)) {
  const auto divisor = [&](const DivisorArguments& own) {
    const auto wide = [&](ir::Argument which) { return convert(body.builder().argument(which, uint32), uint64); };
    return Divisor{body.index(own.value), wide(own.multiplier), wide(own.shift)};
  };
  channels_ = divisor(arguments.channels);
  for (const WindowAxisArguments& axis : arguments.axes) {
    axes_.push_back({.size = body.index(axis.size),
                     .stride = body.index(axis.stride),
                     .positions = divisor(axis.positions),
                     .taps = divisor(axis.taps),
                     .start = body.index(axis.start),
                     .step = body.index(axis.step),
                     .dilation = body.index(axis.dilation)});
  }
}

std::pair<Value, Value> WindowReader::Divisor::divide(Value index) const {
  const Value quotient = convert(convert(bits(index), uint64) * multiplier >> shift, index.dtype());
  return {quotient, index - quotient * value};
}

WindowReader::Part WindowReader::position(Value number) const {
  Part part{origin_, block::Fields(axes_.size())};
  for (int i = length(axes_) - 1; i >= 0; --i) {
    const auto [outer, own] = axes_[i].positions.divide(number);
    number = outer;
    part.coordinates[i] = axes_[i].start + own * axes_[i].step;
    part.offset = part.offset + part.coordinates[i] * axes_[i].stride;
  }
  part.offset = part.offset + number * sample_stride_;
  return part;
}

WindowReader::Part WindowReader::tap(Value number) const {
  auto [taps, channel] = channels_.divide(number);
  Part part{channel, block::Fields(axes_.size()), channels_.value - channel};
  for (int i = length(axes_) - 1; i >= 0; --i) {
    Value own = taps;
    if (i > 0) std::tie(taps, own) = axes_[i].taps.divide(taps);
    part.coordinates[i] = own * axes_[i].dilation;
    part.offset = part.offset + part.coordinates[i] * axes_[i].stride;
  }
  return part;
}

ir::Address WindowReader::address(const Part& row, const Part& along, Value exists) const {
  const Value index = row.offset + along.offset;
  // Without a sign, a negative coordinate is past the end too.
  for (int i = 0; i < length(axes_); ++i)
    exists = block::both(exists, bits(row.coordinates[i] + along.coordinates[i]) < bits(axes_[i].size));
  return {.memory = memory_, .index = index, .guard = exists};
}

}  // namespace isobit::fusion

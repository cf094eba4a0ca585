#pragma once

#include "fusion/body.h"

// Finds the elements of a matrix of sliding windows; see Windows.
namespace isobit::fusion {

/// A divisor that a launch passes with its reciprocal.
struct DivisorArguments {
  ir::Argument value;
  ir::Argument multiplier;
  ir::Argument shift;
};

struct WindowAxisArguments {
  ir::Argument size;
  ir::Argument stride;
  DivisorArguments positions;
  DivisorArguments taps;
  ir::Argument start;
  ir::Argument step;
  ir::Argument dilation;
};

struct WindowArguments {
  bool exists = false;
  Windows::Rows rows = Windows::Rows::positions;
  ir::Argument sample_stride{};
  DivisorArguments channels{};
  SmallVector<WindowAxisArguments> axes{};
};
WindowArguments pass_windows(runtime::Launch& launch, const Windows& windows);

class WindowReader {
 public:
  /// Rows and k count from `first_row` and `first_k`.
  WindowReader(Body& body, const WindowArguments& arguments, int memory, Value origin, Value first_row, Value first_k);

  /// What one of the two indices adds to an element's place. It has an index's lanes.
  struct Part {
    Value offset;
    block::Fields coordinates;
    /// For a tap, the channels from this one to its last.
    Value channels_left{};
  };
  Part row(Value i) const { return are_rows_taps_ ? tap(first_row_ + i) : position(first_row_ + i); }
  Part along(Value k) const { return are_rows_taps_ ? position(first_k_ + k) : tap(first_k_ + k); }
  /// Its guard is a bool, which is false in the padding and unless the element `exists`.
  ir::Address address(const Part& row, const Part& along, Value exists = {}) const;

 private:
  struct Divisor {
    Value value;
    Value multiplier;
    Value shift;

    std::pair<Value, Value> divide(Value index) const;
  };
  struct Axis {
    Value size;
    Value stride;
    Divisor positions;
    Divisor taps;
    Value start;
    Value step;
    Value dilation;
  };

  Part position(Value number) const;
  Part tap(Value number) const;

  bool are_rows_taps_;
  int memory_;
  Value origin_;
  Value first_row_;
  Value first_k_;
  Value sample_stride_;
  Divisor channels_;
  std::vector<Axis> axes_;
};

}  // namespace isobit::fusion

#pragma once

#include "bridge/program.h"
#include "runtime/replay/tape.h"

namespace isobit::transforms {

/// Where a Program's buffers are among the slots of its tape.
struct RecordedProgram {
  /// Those of the inputs, and then of the results.
  std::vector<int> slots{};
  /// The slots that get the first fault of the checks that come before all other work, and of the rest. Each may be -1.
  int early_fault = -1;
  int late_fault = -1;
  /// How many launches the early checks take. None of those writes an input.
  int early_launches = 0;
  bool writes = false;

  /// All the slots whose memory is not the workspace's.
  std::vector<int> outer_slots() const {
    std::vector<int> outer = slots;
    for (const int slot : {early_fault, late_fault}) {
      if (slot >= 0) outer.push_back(slot);
    }
    return outer;
  }
};

/// Puts a function's launches on a dry tape, which is running.
RecordedProgram record_program(runtime::Tape& tape, const bridge::Program::Function& function,
                               const std::vector<bridge::Program::Input>& inputs);

}  // namespace isobit::transforms

#pragma once

#include "block/mma.h"

// A group brings operands from global to shared memory, one step of k at a time, while it uses the steps before.
namespace isobit::block {

/// Says where an operand is in global memory, and how it is to lie in a stage.
struct Loader {
  SharedLayout layout;
  /// One load takes this many neighbours, which run across k or along it.
  int lanes;
  bool is_across;
  /// The address of the load that starts at `i` along the side and at `first` + `k`. What its guard leaves out becomes
  /// zero. Only `first` changes from step to step, and it goes past the last step.
  std::function<ir::Address(Value i, Value k, Value first)> locate;
};

struct PipelineOptions {
  /// With two, the next step waits in registers. It may be cast and transposed on its way.
  /// With more, all but two are being filled by background copies, for loaders that take 16 bytes as they lie.
  int stages = 2;
  /// The group's threads are cut into this many parts, each with stages of its own.
  int slices = 1;
  bool is_dynamic = false;
  DType index_dtype = int32;
};

class Pipeline {
 public:
  /// Starts loading from k = 0. The layouts share one dtype and one depth.
  Pipeline(ir::Builder& builder, std::vector<Loader> loaders, PipelineOptions options);

  /// Calls `use` with each loader's tile, for the steps in [first, last). The next call must go on from there.
  /// With more than two stages, `use` may leave one batch of mmas running.
  void for_each_step(Value first, Value last, const std::function<void(std::span<const SharedTile>)>& use) const;
  /// Waits for the copies. After the mmas and a barrier, the memory that it returns is free for other uses.
  int drain() const;

 private:
  /// One of a thread's loads in each step.
  struct Piece {
    int loader;
    Value i;
    Value k;
    Value place;
    /// Absent if every thread has such a piece.
    Value exists;
  };

  void add_pieces(int loader, Value member);
  std::vector<SharedTile> stage_of(Value first) const;
  ir::Address locate(const Piece& piece, Value first) const;
  void store(const Piece& piece, const SharedTile& tile, Value loaded) const;
  Fields load(Value first) const;
  void advance(Value first) const;
  void copy(Value first) const;

  ir::Builder& builder_;
  std::vector<Loader> loaders_;
  PipelineOptions options_;
  int depth_;
  int memory_;
  Value slice_;
  std::vector<Piece> pieces_;
  /// The step that waits in registers, if there are two stages.
  std::optional<FieldsVariable> next_;
};

}  // namespace isobit::block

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
  /// It takes 16 aligned bytes as they lie, so background copies can do its work. Otherwise its next step waits in
  /// registers, and may be cast and transposed on its way.
  bool is_async = false;
  /// If it is set, it takes the place of `locate`. One thread calls it, to start the bulk copies that fill a tile.
  std::function<void(const SharedTile& to, Value first, const ir::Address& mbarrier)> copy_boxes{};
};

/// The mbarriers that count the boxes of each stage. Pipelines that follow each other in a loop share them.
struct Landings {
  Landings(ir::Builder& builder, int stages)
      : mbarriers(
            builder.declare({.space = ir::Memory::Space::shared, .dtype = uint64, .size = stages, .arrivals = 1})),
        phases(builder.constant({int32}, 0)) {}

  int mbarriers;
  /// A bit for each stage, with the parity of its next phase.
  ir::Variable phases;
};

struct PipelineOptions {
  /// One stage is in use, and the others are being filled. With no others, each step waits for its own loads.
  int stages = 2;
  /// A stage holds this many tiles of each operand, which follow each other along k and share one barrier.
  int parts = 1;
  bool feeds_async_mmas = false;
  /// Each step leaves those running, so the stage before it is still in use too.
  bool leaves_mmas_running = feeds_async_mmas;
  /// The group's threads are cut into this many parts, each with stages of its own.
  int slices = 1;
  bool is_dynamic = false;
  DType index_dtype = int32;
  /// If it is not -1, the stages of the first loader's dtype go at the end of this memory.
  int memory = -1;
  /// Loaders that copy boxes need these. Since nothing could wait for them, no boxes are copied from `end` on.
  const Landings* landings = nullptr;
  Value end{};
};

class Pipeline {
 public:
  /// Starts loading from k = 0. The layouts share one depth, and those of one dtype share a memory.
  Pipeline(ir::Builder& builder, std::vector<Loader> loaders, PipelineOptions options);

  struct Step {
    Value first;
    /// A tile for each loader.
    std::vector<SharedTile> tiles;
    /// Starts filling the stage that has become free. Otherwise that happens at the end of the step.
    std::function<void()> refill;
  };

  /// Calls `use` for each part of the stages in [first, last). The next call must go on from there.
  void for_each_step(Value first, Value last, const std::function<void(const Step&)>& use) const;
  /// Waits for the copies. After the mmas and a barrier, the first loader's memory, which it returns, is free.
  int drain() const;

 private:
  /// One of a thread's loads in each step.
  struct Piece {
    int loader;
    Value i;
    Value k;
    Value place;
    int offset;
    /// Absent if every thread has such a piece.
    Value exists;
  };

  void add_pieces(int loader, Value member);
  Value turn_of(Value first) const;
  void start_boxes(Value first, const std::vector<SharedTile>& tiles) const;
  void await_boxes(Value first) const;
  std::vector<SharedTile> tiles_of(Value first, int part) const;
  ir::Address locate(const Piece& piece, Value first) const;
  void store(const Piece& piece, const SharedTile& tile, Value loaded) const;
  Fields load(Value first) const;
  void fill(Value first) const;
  int ahead() const { return options_.stages - (options_.leaves_mmas_running ? 2 : 1); }

  ir::Builder& builder_;
  std::vector<Loader> loaders_;
  PipelineOptions options_;
  /// The values of k in a stage.
  int depth_;
  bool has_copies_;
  Value slice_;
  /// For each loader, its memory and where its stages start in that.
  std::vector<std::pair<int, int>> homes_;
  std::vector<Piece> pieces_;
  /// The pieces of the next step that wait in registers.
  std::optional<FieldsVariable> next_;
};

}  // namespace isobit::block

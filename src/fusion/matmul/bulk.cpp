#include <cmath>

#include "block/ring.h"
#include "fusion/matmul/matmul.h"

// Hopper's matmul. Each multiprocessor has one group, which takes tile after tile. Its warps have three roles: one
// thread starts bulk copies into a ring of stages, one or two teams multiply, and three warps run the epilogue of the
// tile before. The two groups of a cluster each load half of an operand that they share.
namespace isobit::fusion {
namespace {

using block::Ring;
using mma::Panel;

constexpr int warp_size = 32;
constexpr int finishing_threads = 3 * warp_size;

struct BulkTiling {
  /// Below the instruction's m, only this many rows are loaded.
  int rows;
  int columns;
  /// How many panels deep a stage is.
  int panels = 1;
  int stages = 0;
  std::array<int, 2> cluster{1, 1};

  int teams() const { return static_cast<int>(ceil_div(rows, Panel::side)); }
  int cluster_size() const { return cluster[0] * cluster[1]; }
  /// How many groups need the same tile of an operand.
  int sharers(int operand) const { return cluster[1 - operand]; }
  /// An operand whose lines run across k comes in whole panels.
  int side(int operand, bool is_across) const {
    return static_cast<int>(round_up(operand == 0 ? rows : columns, is_across ? Panel::side : 1));
  }
};

/// How a launch describes an operand to the bulk copies.
struct OperandMap {
  int first_argument;
  /// A bit for each axis before the rows that the operand moves along.
  uint32_t batch_axes;
};

struct BulkMatmul {
  static constexpr std::string_view name = "bulk matmul";
  TileGrid grid;
  const mma::Instruction* instruction;
  BulkTiling tiling;
  OperandMap left;
  OperandMap right;
  /// How many shares of tiles there are, and how many clusters take them.
  ir::Argument shares;
  ir::Argument clusters;
  bool starts_early;

  void build(Body& body) const;
};

class BulkBody {
 public:
  BulkBody(Body& body, const BulkMatmul& own)
      : body_(body),
        builder_(body.builder()),
        own_(own),
        tiling_(own.tiling),
        multiplying_threads_(tiling_.teams() * own.instruction->threads),
        warp_(builder_.warp_id()),
        thread_(builder_.thread_id(int32)),
        layouts_{layout_of(0), layout_of(1)},
        panels_(dynamic(tiling_.stages * tiling_.panels * (layouts_[0].size() + layouts_[1].size()))),
        operands_(builder_, tiling_.stages, 1, multiplying_threads_ / warp_size * tiling_.cluster_size()),
        results_(builder_, 1, multiplying_threads_, finishing_threads),
        epilogue_(body, dynamic(0), tiling_.rows, tiling_.columns) {}

  void build() const {
    builder_.form_clusters(tiling_.cluster_size());
    builder_.leave_room_for(1);
    if (own_.starts_early) builder_.start_early();
    const int loading_warp = multiplying_threads_ / warp_size;
    const auto load_in_one_thread = [&] { builder_.if_then(thread_ == multiplying_threads_, [&] { load(); }); };
    const auto help = [&] {
      builder_.if_then(warp_ == loading_warp, load_in_one_thread, [&] { finish(); }, ir::role_branch);
    };
    builder_.if_then(warp_ < loading_warp, [&] { multiply(); }, help, ir::role_branch);
    // The last epilogue has nothing to overlap, so every warp takes part.
    builder_.barrier();
    epilogue_.finish(MatmulTile(body_, own_.grid, last_share()), thread_, builder_.kernel().group_size);
  }

 private:
  int dynamic(int size) const {
    return builder_.declare(
        {.space = ir::Memory::Space::shared, .dtype = own_.instruction->dtype, .size = size, .is_dynamic = true});
  }

  block::SharedLayout layout_of(int operand) const {
    const bool is_across = body_.schedule().access[operand_of(body_.terms(), operand).slot].step == LaneStep::across;
    return block::panel_layout(own_.instruction->dtype, tiling_.side(operand, is_across), is_across);
  }

  /// The left operands come first, since the instruction reads past the end of one that has few rows.
  block::SharedTile tile_of(int operand, Value stage, int panel) const {
    const int start = operand * tiling_.stages * tiling_.panels * layouts_[0].size();
    return {layouts_[operand], panels_, (stage * tiling_.panels + panel) * layouts_[operand].size() + start};
  }

  Value first_share() const { return divide(body_.group(), tiling_.cluster_size()).first; }
  Value last_share() const {
    const Value last = body_.index(own_.shares) - 1;
    return last - divide(last - first_share(), body_.index(own_.clusters)).second;
  }

  void for_each_tile(Value end, const std::function<void(const MatmulTile&)>& visit) const {
    builder_.for_range(first_share(), end, body_.index(own_.clusters),
                       [&](Value number) { visit(MatmulTile(body_, own_.grid, number)); });
  }

  const OperandMap& map_of(int operand) const { return operand == 0 ? own_.left : own_.right; }
  int box_lines(int operand) const {
    return (layouts_[operand].is_across ? Panel::side : layouts_[operand].side) / tiling_.sharers(operand);
  }

  /// Starts this group's part of the boxes for one panel's depth of an operand.
  void copy_boxes(int number, const MatmulOperand& operand, Value k, const block::SharedTile& to,
                  const ir::Address& full) const {
    k = operand.first_k + k;
    const int sharers = tiling_.sharers(number);
    const Value first_line = (sharers > 1 ? divide(body_.group(), sharers).second : k.like(0)) * box_lines(number);
    for (int i = 0; i < to.layout.side; i += to.layout.is_across ? Panel::side : to.layout.side) {
      std::vector<Value> corner = to.layout.is_across ? std::vector{operand.start + i, k + first_line}
                                                      : std::vector{k, operand.start + first_line};
      for (int axis = 0; axis < length(operand.batch); ++axis) {
        if ((map_of(number).batch_axes >> axis & 1) != 0) corner.push_back(operand.batch[axis]);
      }
      builder_.copy_box(to.address(convert(first_line + i, int32) * Panel::side), number, corner, full, sharers > 1);
    }
  }

  void load() const {
    for (const int operand : {0, 1}) {
      builder_.declare_map({.memory = body_.port(operand_of(body_.terms(), operand)).memory,
                            .rank = 2 + std::popcount(map_of(operand).batch_axes),
                            .lines = box_lines(operand),
                            .first_argument = map_of(operand).first_argument});
    }
    const Ring::Cursor cursor(operands_);
    for_each_tile(body_.index(own_.shares), [&](const MatmulTile& tile) {
      builder_.for_range(0, tile.depth, tiling_.panels * Panel::side, [&](Value k) {
        const Value stage = cursor.next_free();
        const ir::Address full = operands_.full(stage);
        builder_.arrive(full, tiling_.panels * (layouts_[0].bytes() + layouts_[1].bytes()));
        for (int panel = 0; panel < tiling_.panels; ++panel) {
          copy_boxes(1, tile.right, k + panel * Panel::side, tile_of(1, stage, panel), full);
          copy_boxes(0, tile.left, k + panel * Panel::side, tile_of(0, stage, panel), full);
        }
      });
    });
    // The other group still arrives at this one's mbarriers, so this one must not end yet.
    if (tiling_.cluster_size() > 1)
      builder_.for_range(0, thread_.like(tiling_.stages), 1, [&](Value /*stage*/) { cursor.next_free(); });
  }

  /// Each warp tells every group of the cluster that it has finished with a stage, unless that is -1.
  void release(Value stage) const {
    const Value lane = thread_ & (warp_size - 1);
    builder_.arrive(operands_.free(stage, (lane < tiling_.cluster_size()) & (stage >= 0)), 0,
                    tiling_.cluster_size() > 1 ? lane : Value());
  }

  void multiply() const {
    const block::Placement placement = *block::native_placement(
        *own_.instruction, {tiling_.teams() * Panel::side, ceil_pow2(tiling_.columns)}, multiplying_threads_);
    // A compiler keeps the instruction's addresses in the warp's own registers if it sees that all threads agree.
    const block::Group group(builder_, 1, warp_ * warp_size);
    const Ring::Cursor cursor(operands_);
    const Ring::Cursor staging(results_);
    for_each_tile(body_.index(own_.shares), [&](const MatmulTile& tile) {
      const block::Mma chain(group, plan_mma(mma::named(own_.instruction->name), tile.order, placement, Panel::side),
                             tile.zeros(tiling_.columns * Panel::side / own_.instruction->threads, 1));
      epilogue_.prefetch(tile);
      const ir::Variable in_use(thread_.like(-1));
      builder_.for_range(0, tile.depth, tiling_.panels * Panel::side, [&](Value /*k*/) {
        const Value stage = cursor.next_full();
        for (int panel = 0; panel < tiling_.panels; ++panel)
          chain.add(tile_of(0, stage, panel), tile_of(1, stage, panel), Panel::side, 1);
        builder_.wait_mmas(tiling_.panels);
        release(in_use.get());
        in_use.set(stage);
      });
      const block::Fields accumulators = chain.result();
      release(in_use.get());
      const Value stage = staging.next_free();
      epilogue_.stage(tile, placement, accumulators);
      builder_.arrive(results_.full(stage));
    });
  }

  void finish() const {
    const Ring::Cursor staging(results_);
    for_each_tile(last_share(), [&](const MatmulTile& tile) {
      const Value stage = staging.next_full();
      epilogue_.finish(tile, thread_ - (multiplying_threads_ + warp_size), finishing_threads);
      builder_.arrive(results_.free(stage));
    });
  }

  Body& body_;
  ir::Builder& builder_;
  const BulkMatmul& own_;
  const BulkTiling& tiling_;
  int multiplying_threads_;
  Value warp_;
  Value thread_;
  std::array<block::SharedLayout, 2> layouts_;
  int panels_;
  Ring operands_;
  Ring results_;
  StagedEpilogue epilogue_;
};

void BulkMatmul::build(Body& body) const { BulkBody(body, *this).build(); }

/// An operand's axes in the order of a tensor map.
struct MapAxes {
  MapAxes(const MatmulShape& shape, int operand) : is_across(shape.is_across(operand)) {
    const Problem& problem = shape.problem;
    const Port& port = shape.port(operand);
    const int side = problem.kept_rank - 2 + operand;
    for (const int axis : {is_across ? side : problem.kept_rank, is_across ? problem.kept_rank : side}) {
      sizes.push_back(problem.shape[axis]);
      // An axis of size 1 may have any stride.
      strides.push_back(problem.shape[axis] > 1 ? port.strides[axis]
                        : strides.empty()       ? 1
                                                : round_up(sizes[0], Panel::piece));
    }
    for (int axis = 0; axis < problem.kept_rank - 2; ++axis) {
      if (port.strides[axis] == 0) continue;
      batch_axes |= 1U << axis;
      sizes.push_back(problem.grouping.axis == Grouping::Axis::rows ? problem.grouping.count : problem.shape[axis]);
      strides.push_back(port.strides[axis]);
    }
  }

  bool is_across;
  Shape sizes;
  Strides strides;
  uint32_t batch_axes = 0;
};

class TilingChooser {
 public:
  TilingChooser(const MatmulShape& shape, const Target& target)
      : shape_(shape), target_(target), is_across_{shape.is_across(0), shape.is_across(1)} {}

  BulkTiling choose() const {
    BulkTiling best{};
    double least_time = HUGE_VAL;
    const auto few_rows = static_cast<int>(std::clamp<int64_t>(shape_.row_class(), Panel::piece, Panel::side));
    for (const int rows : {2 * Panel::side, few_rows}) {
      if (rows > few_rows && shape_.row_class() <= few_rows) continue;
      for (int columns = 256; columns > 0; columns -= 16) {
        BulkTiling tiling = with_stages({.rows = rows, .columns = columns});
        for (const std::array<int, 2> cluster : {std::array{1, 1}, std::array{2, 1}, std::array{1, 2}}) {
          tiling.cluster = cluster;
          const double own = is_possible(tiling) ? time(tiling) : HUGE_VAL;
          if (own < least_time) best = tiling;
          least_time = std::min(least_time, own);
        }
      }
    }
    return best;
  }

 private:
  int lines(const BulkTiling& tiling) const { return tiling.side(0, is_across_[0]) + tiling.side(1, is_across_[1]); }

  BulkTiling with_stages(BulkTiling tiling) const {
    constexpr int most_stages = 8;
    constexpr int line_bytes = 2 * Panel::side;
    const int reserved =
        ir::Memory::dynamic_alignment +
        static_cast<int>(round_up(StagedEpilogue::bytes(shape_.problem.terms, tiling.rows, tiling.columns),
                                  ir::Memory::dynamic_alignment));
    const int panels = (target_.shared_bytes - reserved) / (lines(tiling) * line_bytes);
    // Small tiles spread the cost of passing a stage round over more of k.
    while (lines(tiling) * tiling.panels <= 160 && tiling.panels < 4 && panels >= 8 * tiling.panels) tiling.panels *= 2;
    tiling.stages = std::min(panels / tiling.panels, most_stages);
    return tiling;
  }

  bool is_possible(const BulkTiling& tiling) const {
    // Waiting for another group pays only where large tiles keep the cache busy for long.
    const bool suits_clusters =
        tiling.teams() == 2 && tiling.columns > 2 * Panel::side && target_.max_cluster_size > 1 && waves(tiling) > 1;
    return tiling.stages >= 3 && (tiling.cluster_size() == 1 || suits_clusters);
  }

  int64_t waves(const BulkTiling& tiling) const {
    return ceil_div(shape_.pieces(tiling.rows * tiling.cluster[0], tiling.columns * tiling.cluster[1]),
                    std::max(target_.multiprocessors / tiling.cluster_size(), 1));
  }

  /// Estimates the cycles that the launch takes.
  double time(const BulkTiling& tiling) const {
    // Each instruction waits for the one before, so a panel takes this long however narrow it is.
    constexpr int least_per_panel = 160;
    constexpr double per_line_from_cache = 0.16;
    constexpr double per_tile = 300;
    const int multiplying = 2 * tiling.teams() * tiling.columns;
    // Shared memory moves a line in a cycle. Each is written once, and read by every team that needs it.
    const int moving = lines(tiling) + tiling.teams() * (Panel::side + tiling.columns);
    const int from_cache =
        tiling.side(0, is_across_[0]) / tiling.sharers(0) + tiling.side(1, is_across_[1]) / tiling.sharers(1);
    const double step = std::max({multiplying, moving, least_per_panel}) + per_line_from_cache * from_cache;
    const int64_t depth = std::min(shape_.depth, shape_.longest_segment());
    const auto steps = static_cast<double>(round_up(ceil_div(depth, Panel::side), tiling.panels));
    return static_cast<double>(waves(tiling)) * (steps * step + per_tile + multiplying / 2.0);
  }

  const MatmulShape& shape_;
  const Target& target_;
  std::array<bool, 2> is_across_;
};

}  // namespace

bool can_copy_in_bulk(const MatmulShape& shape, int operand) {
  if (operand == 0 && shape.problem.windows != nullptr) return false;
  const MapAxes axes(shape, operand);
  const auto is_aligned = [](int64_t stride) {
    return stride > 0 && stride % Panel::piece == 0 && stride < int64_t{1} << 39;
  };
  // A box would run on into the next group along k, and must start at a multiple of 16 bytes.
  const Grouping::Axis grouped = shape.problem.grouping.axis;
  const bool is_cut =
      grouped == Grouping::Axis::depth || (grouped == Grouping::Axis::rows && operand == 0 && axes.is_across);
  return !is_cut && length(axes.sizes) <= mma::TensorMap::most_rank && std::ranges::max(axes.sizes) <= 1 << 30 &&
         shape.port(operand).offset % Panel::piece == 0 && axes.strides[0] == 1 &&
         std::all_of(axes.strides.begin() + 1, axes.strides.end(), is_aligned);
}

Choice choose_bulk_matmul(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target) {
  const std::array axes{MapAxes(shape, 0), MapAxes(shape, 1)};
  const BulkTiling tiling = TilingChooser(shape, target).choose();
  Choice choice{.schedule = {.lanes = Panel::piece,
                             .result_lanes = StagedEpilogue::result_lanes(shape.problem),
                             .group_size = tiling.teams() * instruction.threads + warp_size + finishing_threads}};
  // Neighbouring groups share the most through the cache, so in a narrow product they take one row of tiles.
  const bool is_narrow = shape.rows > shape.columns && shape.columns <= int64_t{usual_band} * tiling.columns;
  const TileGrid grid = shape.cut(choice, {.rows = tiling.rows,
                                           .columns = tiling.columns,
                                           .segment = shape.longest_segment(),
                                           .band = is_narrow ? 1 : usual_band / tiling.cluster[0],
                                           .cluster = tiling.cluster});
  runtime::Launch& launch = choice.launch;
  const auto pass_map = [&](int operand) {
    const OperandMap map{launch.pass(shape.port(operand).offset).position, axes[operand].batch_axes};
    launch.pass_each(axes[operand].sizes);
    launch.pass_each(axes[operand].strides);
    return map;
  };
  const int most_clusters = target.multiprocessors / tiling.cluster_size();
  const int64_t clusters = std::min<int64_t>(choice.groups, most_clusters);
  choice.strategy = BulkMatmul{.grid = grid,
                               .instruction = &instruction,
                               .tiling = tiling,
                               .left = pass_map(0),
                               .right = pass_map(1),
                               .shares = launch.pass(choice.groups),
                               .clusters = launch.pass(clusters),
                               .starts_early = target.can_start_early};
  choice.groups = clusters * tiling.cluster_size();
  return choice;
}

}  // namespace isobit::fusion

#include "block/pipeline.h"

#include "block/loops.h"
#include "math/number.h"

namespace isobit::block {

Pipeline::Pipeline(ir::Builder& builder, std::vector<Loader> loaders, PipelineOptions options)
    : builder_(builder), loaders_(std::move(loaders)), options_(options), depth_(loaders_[0].layout.depth) {
  Value member = builder.thread_id(options.index_dtype);
  const Value zero = slice_ = member.like(0);
  if (options.slices > 1) std::tie(slice_, member) = divide(member, builder.kernel().group_size / options.slices);
  int stage_size = 0;
  for (int loader = 0; loader < length(loaders_); ++loader) {
    stage_size += loaders_[loader].layout.size();
    add_pieces(loader, member);
  }
  memory_ = builder.declare({.space = ir::Memory::Space::shared,
                             .dtype = loaders_[0].layout.dtype,
                             .size = options.slices * options.stages * stage_size,
                             .is_dynamic = options.is_dynamic});
  if (options.stages > 2) {
    builder.for_range(0, zero.like((options.stages - 2) * depth_), depth_, [&](Value first) { copy(first); });
  } else {
    next_.emplace(load(zero));
    advance(zero);
  }
}

// Neighbouring threads take neighbouring loads. Those of all threads make whole lines, or a line is a whole number of
// them.
void Pipeline::add_pieces(int loader, Value member) {
  const Loader& from = loaders_[loader];
  const SharedLayout& layout = from.layout;
  const int together = builder_.kernel().group_size / options_.slices * from.lanes;
  const int elements = layout.side * depth_;
  const int width = from.is_across && !layout.is_panels ? layout.side : depth_;
  const auto [line, along] = divide(member * from.lanes, width);
  const Value own_i = from.is_across ? along : line;
  const Value own_k = from.is_across ? line : along;
  const Value own_place = convert(layout.place(own_i, own_k), int32);
  const Value exists = elements < together ? member < elements / from.lanes : Value();
  for (int first = 0; first < elements; first += together) {
    const int i = from.is_across ? first / (width * depth_) * width + first % width : first / width;
    const int k = from.is_across ? first / width % depth_ : first % width;
    pieces_.push_back({loader, own_i + i, own_k + k, own_place + layout.place(i, k), exists});
  }
}

std::vector<SharedTile> Pipeline::stage_of(Value first) const {
  const Value turn = bitcast(bits(first) / depth_ % options_.stages, first.dtype());
  const Value stage = convert(slice_ * options_.stages + turn, int32);
  std::vector<SharedTile> tiles;
  int start = 0;
  for (const Loader& loader : loaders_) {
    tiles.push_back({loader.layout, memory_, stage * loader.layout.size() + start});
    start += options_.slices * options_.stages * loader.layout.size();
  }
  return tiles;
}

ir::Address Pipeline::locate(const Piece& piece, Value first) const {
  ir::Address from = loaders_[piece.loader].locate(piece.i, piece.k, first);
  const bool is_cut = piece.exists.exists() && from.is_counted();
  from.guard = is_cut ? select(piece.exists, from.guard, 0) : both(piece.exists, from.guard);
  return from;
}

void Pipeline::store(const Piece& piece, const SharedTile& tile, Value loaded) const {
  const Value values = math::cast(loaded, tile.layout.dtype);
  ir::Address to = tile.address(piece.place, piece.exists);
  if (loaders_[piece.loader].is_across == tile.layout.is_across) return builder_.store(to, values);
  to.stride = to.index.like(tile.layout.pitch());
  to.hints.aligned = false;
  builder_.store(to, values);
}

Fields Pipeline::load(Value first) const {
  Fields loaded;
  for (const Piece& piece : pieces_)
    loaded.push_back(builder_.load(locate(piece, first), loaders_[piece.loader].lanes));
  return loaded;
}

// A compiler would put a load off until shortly before its use, but it moves none past a barrier.
void Pipeline::advance(Value first) const {
  const std::vector<SharedTile> tiles = stage_of(first);
  const Fields loaded = next_->get();
  for (int i = 0; i < length(pieces_); ++i) store(pieces_[i], tiles[pieces_[i].loader], loaded[i]);
  next_->set(load(first + depth_));
  builder_.barrier();
}

void Pipeline::copy(Value first) const {
  const std::vector<SharedTile> tiles = stage_of(first);
  for (const Piece& piece : pieces_) {
    const ir::Address from = locate(piece, first);
    if (from.hints.aligned && !from.is_counted() && !piece.exists.exists()) {
      builder_.copy_async(tiles[piece.loader].address(piece.place), from);
    } else {
      store(piece, tiles[piece.loader], builder_.load(from, loaders_[piece.loader].lanes));
    }
  }
  builder_.commit_copies();
}

void Pipeline::for_each_step(Value first, Value last,
                             const std::function<void(std::span<const SharedTile>)>& use) const {
  const int ahead = options_.stages - 2;
  builder_.for_range(first, last, depth_, [&](Value k) {
    if (next_) {
      use(stage_of(k));
      return advance(k + depth_);
    }
    builder_.wait_copies(ahead - 1);
    builder_.barrier();
    use(stage_of(k));
    // The step before may still be in use. The one before that was waited for ahead of the barrier.
    copy(k + ahead * depth_);
    if (loaders_[0].layout.is_panels) builder_.wait_mmas(1);
  });
}

int Pipeline::drain() const {
  if (!next_) builder_.wait_copies(0);
  return memory_;
}

}  // namespace isobit::block

#include "block/pipeline.h"

#include <map>
#include <utility>

#include "block/loops.h"
#include "math/number.h"

namespace isobit::block {

Pipeline::Pipeline(ir::Builder& builder, std::vector<Loader> loaders, PipelineOptions options)
    : builder_(builder),
      loaders_(std::move(loaders)),
      options_(options),
      depth_(options.parts * loaders_[0].layout.depth),
      has_copies_(std::ranges::any_of(loaders_, &Loader::is_async)) {
  Value member = builder.thread_id(options.index_dtype);
  const Value zero = slice_ = member.like(0);
  if (options.slices > 1) std::tie(slice_, member) = divide(member, builder.kernel().group_size / options.slices);
  std::map<DType, int> memories;
  if (options.memory >= 0) memories[loaders_[0].layout.dtype] = options.memory;
  for (int loader = 0; loader < length(loaders_); ++loader) {
    const SharedLayout& layout = loaders_[loader].layout;
    if (!memories.contains(layout.dtype))
      memories[layout.dtype] = builder.declare(
          {.space = ir::Memory::Space::shared, .dtype = layout.dtype, .is_dynamic = options.is_dynamic});
    const int memory = memories[layout.dtype];
    const int start = builder.kernel().memories[memory].size;
    homes_.emplace_back(memory, start);
    builder.grow(memory, start + options.slices * options.stages * options.parts * layout.size());
    if (!loaders_[loader].copy_boxes) add_pieces(loader, member);
  }
  next_.emplace(load(zero));
  if (ahead() == 1) fill(zero);
  if (ahead() > 1) builder.for_range(0, zero.like(ahead() * depth_), depth_, [&](Value first) { fill(first); });
}

// Neighbouring threads take neighbouring loads. Those of all threads make whole lines, or a line is a whole number of
// them.
void Pipeline::add_pieces(int loader, Value member) {
  const Loader& from = loaders_[loader];
  const SharedLayout& layout = from.layout;
  const int together = builder_.kernel().group_size / options_.slices * from.lanes;
  const int elements = layout.side * layout.depth;
  const int width = from.is_across && !layout.is_panels ? layout.side : layout.depth;
  const auto [line, along] = divide(member * from.lanes, width);
  Value own_i = from.is_across ? along : line;
  Value own_k = from.is_across ? line : along;
  // The loads of a large group reach into the next panel.
  if (from.is_across && together > width * layout.depth) {
    const auto [panel, k] = divide(line, layout.depth);
    own_i = own_i + panel * width;
    own_k = k;
  }
  const Value own_place = convert(layout.place(own_i, own_k), int32);
  const Value exists = elements < together ? member < elements / from.lanes : Value();
  for (int first = 0; first < elements; first += together) {
    const int i = from.is_across ? first / (width * layout.depth) * width + first % width : first / width;
    const int k = from.is_across ? first / width % layout.depth : first % width;
    for (int part = 0; part < options_.parts; ++part)
      pieces_.push_back({loader, own_i + i, own_k + (k + part * layout.depth), own_place,
                         layout.place(i, k) + part * layout.size(), exists});
  }
}

Value Pipeline::turn_of(Value first) const { return bitcast(bits(first) / depth_ % options_.stages, first.dtype()); }

void Pipeline::start_boxes(Value first, const std::vector<SharedTile>& tiles) const {
  const ir::Address landed{options_.landings->mbarriers, turn_of(first)};
  int bytes = 0;
  for (const Loader& loader : loaders_) bytes += loader.copy_boxes ? loader.layout.bytes() : 0;
  builder_.if_then((builder_.thread_id(int32) == 0) & (first < options_.end), [&] {
    builder_.arrive(landed, bytes);
    for (int loader = 0; loader < length(loaders_); ++loader) {
      if (loaders_[loader].copy_boxes) loaders_[loader].copy_boxes(tiles[loader], first, landed);
    }
  });
}

void Pipeline::await_boxes(Value first) const {
  const auto& [mbarriers, phases] = *options_.landings;
  const Value turn = turn_of(first);
  builder_.await({mbarriers, turn}, (phases.get() >> turn) & 1);
  phases.set(phases.get() ^ (turn.like(1) << turn));
}

std::vector<SharedTile> Pipeline::tiles_of(Value first, int part) const {
  const Value stage = convert(slice_ * options_.stages + turn_of(first), int32);
  std::vector<SharedTile> tiles;
  for (const Loader& loader : loaders_) {
    const auto [memory, start] = homes_[tiles.size()];
    const int size = loader.layout.size();
    tiles.push_back({loader.layout, memory, stage * (options_.parts * size) + (start + part * size)});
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
  if (loaders_[piece.loader].is_across != tile.layout.is_across) {
    ir::Address to = tile.address(piece.place, piece.offset, piece.exists);
    to.stride = to.index.like(tile.layout.pitch());
    to.hints.aligned = false;
    return builder_.store(to, values);
  }
  // A cast may have made them wider than one access.
  Fields part(std::min(values.lanes(), 16 / itemsize(values.dtype())));
  for (int first = 0; first < values.lanes(); first += length(part)) {
    for (int lane = 0; lane < length(part); ++lane) part[lane] = extract(values, first + lane);
    builder_.store(tile.address(piece.place, piece.offset + first, piece.exists), pack(part));
  }
}

Fields Pipeline::load(Value first) const {
  Fields loaded;
  for (const Piece& piece : pieces_) {
    const Loader& loader = loaders_[piece.loader];
    if (!loader.is_async) loaded.push_back(builder_.load(locate(piece, first), loader.lanes));
  }
  return loaded;
}

// A compiler would put a load off until shortly before its use, but it moves none past the barrier that follows this.
void Pipeline::fill(Value first) const {
  const std::vector<SharedTile> tiles = tiles_of(first, 0);
  if (options_.landings != nullptr) start_boxes(first, tiles);
  const Fields loaded = next_->get();
  auto waiting = loaded.begin();
  for (const Piece& piece : pieces_) {
    if (!loaders_[piece.loader].is_async) store(piece, tiles[piece.loader], *waiting++);
  }
  // Loads come back in order, so these go ahead of the copies.
  next_->set(load(first + depth_));
  for (const Piece& piece : pieces_) {
    const auto copy = [&] {
      builder_.copy_async(tiles[piece.loader].address(piece.place, piece.offset), locate(piece, first));
    };
    if (loaders_[piece.loader].is_async) piece.exists.exists() ? builder_.if_then(piece.exists, copy) : copy();
  }
  if (has_copies_) builder_.commit_copies();
}

void Pipeline::for_each_step(Value first, Value last, const std::function<void(const Step&)>& use) const {
  builder_.for_range(first, last, depth_, [&](Value k) {
    bool is_filled = ahead() == 0;
    if (is_filled) {
      builder_.barrier();
      fill(k);
    }
    if (has_copies_) builder_.wait_copies(std::max(ahead() - 1, 0));
    if (options_.feeds_async_mmas && options_.landings == nullptr) builder_.fence_stores();
    builder_.barrier();
    if (options_.landings != nullptr) await_boxes(k);
    // Every thread has now finished with the stage that is filled next.
    const auto refill = [&] {
      if (!std::exchange(is_filled, true)) fill(k + ahead() * depth_);
    };
    for (int part = 0; part < options_.parts; ++part) use({k, tiles_of(k, part), refill});
    refill();
    if (options_.leaves_mmas_running) builder_.wait_mmas(1);
  });
}

int Pipeline::drain() const {
  if (has_copies_) builder_.wait_copies(0);
  return homes_[0].first;
}

}  // namespace isobit::block

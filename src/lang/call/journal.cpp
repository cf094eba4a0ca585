#include "lang/call/journal.h"

#include "base/interrupts.h"
#include "block/interleaved.h"
#include "bridge/arrays.h"
#include "graph/evaluate.h"
#include "isobit/elementwise.h"
#include "lang/analyze/estimate.h"

namespace isobit::ops {
namespace {

/// Each takes two buffers of a launch, and some devices have few.
constexpr int most_books = 6;
/// A smaller array is copied in the time of a launch.
constexpr int64_t least_bytes = 64 << 10;
/// Clearing and filling an entry takes about as long as copying this many bytes.
constexpr double bytes_per_entry = 32;

/// Of (positions, values, array). One thread goes backward, so that an element's oldest value comes last.
void build_restore(fusion::JobBody& body, DType dtype) {
  ir::Builder& builder = body.builder;
  const int positions = body.buffer(int64);
  const int values = body.buffer(part_dtype(dtype));
  const int array = body.buffer(part_dtype(dtype));
  const ir::Value entries = body.word();
  builder.for_range(0, select(body.thread() == 0, entries, 0), 1, [&](ir::Value done) {
    const ir::Value entry = entries - 1 - done;
    const ir::Value position = builder.load({positions, entry}) - 1;
    builder.if_then(position >= 0, [&] {
      block::store_number(builder, {array, position}, block::load_number(builder, {values, entry}, dtype));
    });
  });
}

double bytes_of(const graph::Ref& array) {
  return static_cast<double>(array.view.size() * itemsize(array.node->dtype));
}

}  // namespace

bool Journal::is_worth(int array) const {
  const double bytes = bytes_of(call_.arrays[array]);
  if (growth_ == 0 || bytes < least_bytes || length(books_) == most_books) return false;
  const lang::Estimate estimate(call_.scope.call);
  double changes = 0;
  for (lang::Id id = 0; id < call_.program.size(); ++id) {
    const lang::Statement& statement = call_.program[id];
    if (statement.changes_array() && statement.slot == array)
      changes += estimate.times(id, 0) * static_cast<double>(layout::element_count(statement.shape()));
  }
  // Pages have room to spare.
  return 4 * changes * growth_ * bytes_per_entry < bytes;
}

void Journal::cover(int array) {
  const graph::Ref& ref = call_.arrays[array];
  graph::with_runner(call_.device, [&](const graph::Runner& runner) {
    const DType dtype = block::stored_dtype(ref.node->dtype);
    const fusion::Job job = fusion::make_job("restore", runner.target, {1, 1, {0}}, build_restore, dtype);
    books_.emplace(array, Book{runner.prepare(job), bytes_of(ref) / bytes_per_entry});
    return ref;
  });
}

Journal::Book& Journal::reserve(int array, double entries) {
  Book& book = books_.at(array);
  book.room -= entries;
  if (book.room < 0) throw Full(false);
  return book;
}

Journal::Page Journal::add_page(int array, double entries) {
  Book& book = reserve(array, entries * growth_);
  const auto size = static_cast<int64_t>(entries * growth_);
  return book.pages.emplace_back(Page{call_.filled(size, int64), call_.fresh({size}, call_.arrays[array].node->dtype)});
}

void Journal::save(int array, const Array& positions) {
  Book& book = reserve(array, static_cast<double>(positions.size()));
  const graph::Ref& ref = call_.arrays[array];
  const Array at = astype(positions, int64);
  book.pages.push_back({graph::Runner::packed((at + (ref.node->offset + ref.view.offset + 1)).impl()),
                        graph::Runner::packed(bridge::take_in_range(flat(Array(ref)), at, 0).impl())});
}

void Journal::undo() {
  const interrupts::Mask nothing(0);
  const graph::Runner runner(call_.device, call_.device.target());
  for (auto& [array, book] : books_) {
    for (; !book.pages.empty(); book.pages.pop_back()) {
      const Page& page = book.pages.back();
      book.restore.job.words[0] = page.positions.view.size();
      runner.launch(book.restore, {page.positions, page.values}, {call_.arrays[array]});
    }
  }
  call_.device.submit();
}

}  // namespace isobit::ops

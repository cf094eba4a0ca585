#include "lang/call/journal.h"

#include "base/interrupts.h"
#include "bridge/arrays.h"
#include "graph/evaluate.h"
#include "isobit/elementwise.h"
#include "lang/analyze/estimate.h"
#include "ops/kernel_builder.h"

namespace isobit::lang {
namespace {

/// Each covered array takes two more buffers of a launch, and some devices allow few.
constexpr int most_books = 6;
/// A smaller array is copied in the time of a launch.
constexpr int64_t least_bytes = 64 << 10;
/// Clearing and filling an entry takes about as long as copying this many bytes.
constexpr double bytes_per_entry = 32;

enum RestoreSlot : std::uint8_t { positions_slot, values_slot, array_slot, slot_count };

/// One thread goes backward through a page, so that an element's oldest value comes last.
struct Restore {
  DType dtype;
  int positions;
  int values;
  int array;
  ir::Argument size;

  void build(ops::KernelBuilder& builder) const {
    const ir::Value entries = builder.argument(size);
    builder.for_range(0, select(builder.thread() == 0, entries, 0), 1, [&](ir::Value done) {
      const ir::Value entry = entries - 1 - done;
      const ir::Value position = builder.load({positions, entry}) - 1;
      builder.if_then(position >= 0, [&] {
        block::store_number(builder, {array, position}, block::load_number(builder, {values, entry}, dtype));
      });
    });
  }
};

double bytes_of(const graph::Ref& array) {
  return static_cast<double>(array.view.size() * itemsize(array.node->dtype));
}

}  // namespace

bool Journal::is_worth(int array) const {
  const double bytes = bytes_of(call_.arrays[array]);
  if (growth_ == 0 || bytes < least_bytes || length(books_) == most_books) return false;
  const Estimate estimate(call_.scope);
  double changes = 0;
  for (Id id = 0; id < call_.program.size(); ++id) {
    const Statement& statement = call_.program[id];
    if (statement.changes_array() && statement.slot == array)
      changes += estimate.times(id, 0) * static_cast<double>(layout::element_count(statement.shape()));
  }
  // Pages have room to spare.
  return 4 * changes * growth_ * bytes_per_entry < bytes;
}

void Journal::cover(int array) { books_.emplace(array, Book{bytes_of(call_.arrays[array]) / bytes_per_entry}); }

void Journal::reserve(int array, double entries) {
  double& room = books_.at(array).room;
  room -= entries;
  if (room < 0) throw Full(false);
}

void Journal::keep(int array, const Page& page) {
  graph::evaluate(std::array{page.positions.node.get(), page.values.node.get()});
  const DType dtype = block::stored_dtype(page.values.node->dtype);
  const auto restore = [&](runtime::Plan& plan) {
    ops::LaunchBuilder launch(plan, "restore", 1, 1);
    launch.finish(Restore{.dtype = dtype,
                          .positions = launch.read({positions_slot, int64}),
                          .values = launch.read({values_slot, dtype}),
                          .array = launch.write({array_slot, dtype}),
                          .size = launch.pass(page.positions.view.size())});
  };
  books_.at(array).pages.emplace_back(page, runtime::Executor(call_.device, runtime::planner(slot_count, restore)));
}

Journal::Page Journal::add_page(int array, double entries) {
  reserve(array, entries * growth_);
  const auto size = static_cast<int64_t>(entries * growth_);
  Page page{call_.filled(size, int64), graph::allocate({size}, call_.arrays[array].node->dtype, call_.device)};
  keep(array, page);
  return page;
}

void Journal::save(int array, const Array& positions) {
  reserve(array, static_cast<double>(positions.size()));
  const graph::Ref& ref = call_.arrays[array];
  const Array at = astype(positions, int64);
  keep(array, {graph::packed((at + (in_buffer(ref).offset + 1)).impl()),
               graph::packed(bridge::take_in_range(ops::flat(Array(ref)), at, 0).impl())});
}

void Journal::undo() {
  const interrupts::Mask nothing(0);
  for (auto& [array, book] : books_) {
    for (; !book.pages.empty(); book.pages.pop_back()) {
      const auto& [page, restore] = book.pages.back();
      SmallVector<runtime::Buffer*> slots(slot_count);
      slots[positions_slot] = page.positions.node->buffer.get();
      slots[values_slot] = page.values.node->buffer.get();
      slots[array_slot] = call_.arrays[array].node->buffer.get();
      restore.run(*runtime::current_stream(call_.device), slots);
    }
  }
  call_.device.submit();
}

}  // namespace isobit::lang

#include "updates.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace isobit::python {
namespace {

/// The locks that are held or waited for, oldest first. The GIL guards the list, and it outlives daemon threads.
std::vector<UpdateLock*>& update_locks() {
  static auto* const locks = new std::vector<UpdateLock*>;
  return *locks;
}

std::uint64_t all_updates = 0;
thread_local std::uint64_t own_updates = 0;

bool intersect(const UpdateLock::Arrays& a, const UpdateLock::Arrays& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

/// The right-hand side comes between a read and its op, and may make any number of reads of its own.
thread_local std::vector<augmented::Read> part_reads;
thread_local std::optional<augmented::Update> part_update;

}  // namespace

UpdateLock::UpdateLock(Arrays written, Arrays read) : written_(std::move(written)), read_(std::move(read)) {
  update_locks().push_back(this);
  try {
    // While Python exits, a daemon thread that holds a lock never runs again.
    while (must_wait() && Py_IsInitialized() != 0) wait();
  } catch (...) {
    leave();
    throw;
  }
  is_held_ = true;
}

UpdateLock::~UpdateLock() {
  count_update();
  leave();
}

bool UpdateLock::are_none() { return update_locks().empty(); }

void UpdateLock::count_update() {
  ++all_updates;
  ++own_updates;
}

std::uint64_t UpdateLock::updates_elsewhere() { return all_updates - own_updates; }

void UpdateLock::forget_other_threads() {
  std::erase_if(update_locks(), [](const UpdateLock* lock) { return lock->thread_ != std::this_thread::get_id(); });
}

bool UpdateLock::conflicts(const UpdateLock& other) const {
  return thread_ != other.thread_ &&
         (intersect(written_, other.written_) || intersect(written_, other.read_) || intersect(read_, other.written_));
}

bool UpdateLock::must_wait() const {
  const std::vector<UpdateLock*>& locks = update_locks();
  if (locks.size() == 1) return false;
  // A signal handler or a finalizer can start an update inside another. It cannot queue behind those that wait for
  // that.
  const bool is_nested = std::ranges::count(locks, thread_, &UpdateLock::thread_) > 1;
  bool is_earlier = true;
  return std::ranges::any_of(locks, [&](const UpdateLock* other) {
    is_earlier = is_earlier && other != this;
    return (other->is_held_ || (is_earlier && !is_nested)) && conflicts(*other);
  });
}

void UpdateLock::wait() {
  constexpr std::chrono::milliseconds between_signal_checks{20};
  {
    Bell bell;
    const std::unique_ptr<Bell*, void (*)(Bell**)> listening(&bell_, [](Bell** own) { *own = nullptr; });
    bell_ = &bell;
    const ReleasedGil released;
    std::unique_lock held(bell.mutex);
    bell.rung.wait_for(held, between_signal_checks, [&] { return bell.has_rung; });
  }
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void UpdateLock::leave() {
  std::erase(update_locks(), this);
  for (const UpdateLock* other : update_locks()) {
    if (other->bell_ == nullptr || other->must_wait()) continue;
    const std::scoped_lock held(other->bell_->mutex);
    other->bell_->has_rung = true;
    other->bell_->rung.notify_one();
  }
}

void update_in_place(const char* op, Array& x, const Operand& operand) {
  // An op on shared memory is launched at the call. That can fail, so it comes before the assignment.
  Array result = launched([&] {
    return op == std::string_view("matmul") ? matmul(x, std::get<Array>(operand)) : detail::apply(op, {x, operand});
  });
  bridge::assign_in_place(op, x, std::move(result));
}

bool augmented::Update::is_outdated(const Array& x) const {
  return !x.has_version(read.of_x) && read.updates_elsewhere != UpdateLock::updates_elsewhere();
}

augmented::Read augmented::start_read(const Array& x, nb::handle key) {
  return {&x, key.ptr(), x.version(), UpdateLock::updates_elsewhere()};
}

void augmented::note_read(Read read, const Array& part) {
  std::vector<Read>& reads = part_reads;
  if (reads.size() == reads.capacity()) {
    // Leaving as much room as is in use keeps the sweeps rare.
    std::erase_if(reads, [](const Read& each) { return each.of_part.expired(); });
    reads.reserve(2 * reads.size());
  }
  read.of_part = part.version();
  reads.push_back(std::move(read));
}

void augmented::note_op(const Array::Version& before, const Array& part, const char* op, const Operand& operand) {
  const auto found = std::ranges::find_if(part_reads.rbegin(), part_reads.rend(), [&](const Read& read) {
    return !read.of_part.owner_before(before) && !before.owner_before(read.of_part);
  });
  if (found == part_reads.rend()) return;
  part_update = Update{*found, op, operand};
  part_update->read.of_part = part.version();
}

std::optional<augmented::Update> augmented::take_update(const Array& x, nb::handle key, nb::handle values) {
  std::optional<Update> update = std::exchange(part_update, std::nullopt);
  if (!update || update->read.x != &x || update->read.key != key.ptr() || !nb::isinstance<Array>(values))
    return std::nullopt;
  return nb::inst_ptr<Array>(values)->has_version(update->read.of_part) ? std::move(update) : std::nullopt;
}

bool augmented::may_be_outdated(const Array& x) { return part_update && part_update->is_outdated(x); }

void augmented::forget_update() { part_update.reset(); }

void bind_updates(nb::module_& module) {
  nb::module_::import_("os").attr("register_at_fork")("after_in_child"_a =
                                                          nb::cpp_function(&UpdateLock::forget_other_threads));
  bind_lost_stores(module);
}

}  // namespace isobit::python

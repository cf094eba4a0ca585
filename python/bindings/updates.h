#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "bindings.h"
#include "bridge/lost_stores.h"

// These give the Array inside a Python object a new value. All of them need the GIL.
namespace isobit::python {

/// Puts the updates of an array in order, though they give up the GIL. Threads get their turns in the order of asking,
/// and take all their arrays at once, so none can wait for another that waits for it. A wait needs no GIL, and Ctrl-C
/// ends it.
class UpdateLock {
 public:
  using Arrays = SmallVector<const Array*>;

  /// The arrays that are only read are kept from other updates too.
  explicit UpdateLock(Arrays written, Arrays read = {});
  explicit UpdateLock(const Array& written) : UpdateLock(Arrays{&written}) {}
  ~UpdateLock();
  UpdateLock(const UpdateLock&) = delete;
  UpdateLock& operator=(const UpdateLock&) = delete;

  /// Whether no lock is held or waited for. An update that keeps the GIL then needs none, but must be counted.
  static bool are_none();
  static void count_update();
  /// How many locks other threads have given up so far.
  static std::uint64_t updates_elsewhere();
  /// A forked child has none of the other threads.
  static void forget_other_threads();

 private:
  struct Bell {
    std::mutex mutex;
    std::condition_variable rung;
    bool has_rung = false;
  };

  bool conflicts(const UpdateLock& other) const;
  bool must_wait() const;
  void wait();
  void leave();

  Arrays written_;
  Arrays read_;
  std::thread::id thread_ = std::this_thread::get_id();
  bool is_held_ = false;
  Bell* bell_ = nullptr;
};

/// `x op= operand`, on an array that only the caller's thread can change. An error leaves it as it was.
void update_in_place(const char* op, Array& x, const Operand& operand);

/// Python runs `x[key] op= operand` as three calls, and another thread may update `x` between them. These notes let the
/// last call, which is the store, find that out and take the first two again.
namespace augmented {

/// `part = x[key]`. The pointers are only compared.
struct Read {
  const Array* x;
  const PyObject* key;
  Array::Version of_x;
  std::uint64_t updates_elsewhere;
  Array::Version of_part{};
};

/// `part op= operand`, after such a read.
struct Update {
  Read read;
  const char* op;
  Operand operand;

  /// Whether another thread has replaced the value that was read.
  bool is_outdated(const Array& x) const;
};

Read start_read(const Array& x, nb::handle key);
void note_read(Read read, const Array& part);
/// `part` is a temporary, and `before` is the version that it had before the op.
void note_op(const Array::Version& before, const Array& part, const char* op, const Operand& operand);
/// The update that `x[key] = values` finishes, if any.
std::optional<Update> take_update(const Array& x, nb::handle key, nb::handle values);
/// For a store that needs no such update: whether there is one that would be outdated, and its end.
bool may_be_outdated(const Array& x);
void forget_update();

}  // namespace augmented

/// `part` comes from indexing `whole`, which a store to it does not reach.
void note_part(const Array& whole, const Array& part);
/// Gives `view`, which has the axes of `x` in another order. It counts as a part if `x` does.
Array noted_view(const Array& x, Array view);

/// Refuses an update of a loop's row, or of a slice that a function was given, if nothing can use it afterwards.
void require_visible_update(nb::handle x);

/// Whether it is no temporary, row or part, so that any update of it can be seen.
bool is_plain_target(nb::handle x);

/// Tells whether one of a call's arrays is a temporary. With none, no array is.
using IsTemporary = std::optional<nb::callable>;

/// Does the same for an argument that a kernel or a compiled function stores to, and also refuses a temporary view.
void require_visible_update(std::string_view function, std::string_view argument, nb::handle x,
                            const IsTemporary& is_temporary);

/// The iterator over an array's first axis.
nb::typed<nb::iterator, Array> iterate_rows(const Array& x, bool is_reversed);

void bind_updates(nb::module_& module);
void bind_lost_stores(nb::module_& module);
void bind_guards(nb::module_& module);
/// Call it once the array's class has all its methods.
void install_quick_slots();

}  // namespace isobit::python

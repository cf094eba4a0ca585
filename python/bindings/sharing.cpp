#include <nanobind/stl/pair.h>

#include <bit>
#include <mutex>

#include "updates.h"

namespace isobit::python {
namespace {

/// A buffer may die on any thread, under a device's lock. Taking the GIL there could deadlock, and so could giving it
/// up, as another library's deleter may.
class Releases {
 public:
  static Releases& all() {
    static auto* const releases = new Releases;
    return *releases;
  }

  void add(std::function<void()> release) {
    const std::scoped_lock held(mutex_);
    due_.push_back(std::move(release));
    if (is_scheduled_ || Py_IsInitialized() == 0) return;
    is_scheduled_ = Py_AddPendingCall(run_pending, nullptr) == 0;
  }

  void run(bool was_scheduled) {
    std::vector<std::function<void()>> due;
    {
      const std::scoped_lock held(mutex_);
      due.swap(due_);
      if (was_scheduled) is_scheduled_ = false;
    }
    for (const auto& release : due) release();
  }

 private:
  static int run_pending(void* /*nothing*/) {
    all().run(true);
    return 0;
  }

  std::mutex mutex_;
  std::vector<std::function<void()>> due_;
  bool is_scheduled_ = false;
};

void copy_into(nb::handle destination, const Operand& values) {
  if (!nb::isinstance<Array>(destination)) {
    const nb::object asarray = nb::module_::import_("isobit").attr("asarray");
    without_gil([&, x = nb::cast<Array>(asarray(destination, "copy"_a = false))] { copy_to(x, values); });
    return;
  }
  auto& x = nb::cast<Array&>(destination);
  if (!is_shared(x)) {
    if (x.size() > 0 && is_temporary(destination)) {
      throw TypeError(
          "copy_to: the destination is a temporary that is not shared memory, so nothing would change; store to the "
          "array itself, as in x[i] = values");
    }
    require_visible_update(destination);
  }
  const UpdateLock lock(x);
  if (is_shared(x)) return without_gil([&, x] { copy_to(x, values); });
  before_update(x);
  x = without_gil([&, all = x.at({ellipsis})] { return all.set(values); });
}

}  // namespace

std::function<void()> release_later(std::function<void()> release) {
  // Only the main thread runs pending calls, and it may be waiting for this one.
  Releases::all().run(false);
  return [release = std::move(release)] { Releases::all().add(release); };
}

void bind_sharing(nb::module_& module) {
  module.def("copy_to", &copy_into, "dst"_a, "x"_a,
             "Computes x, cast and broadcast, into shared memory: an array from from_dlpack or asarray(copy=False), a "
             "view of one, or another library's array. On any other isobit array it is dst[...] = x.");
  module.def(
      "_wrap",
      [](std::uintptr_t address, const Shape& shape, const Strides& strides, DType dtype, const DeviceLike& device,
         bool is_read_only, nb::handle owner) {
        const Device place = to_device(device);
        WrapOptions options{strides, is_read_only};
        if (!owner.is_none()) options.deleter = release_later([held = owner.inc_ref()] { held.dec_ref(); });
        return wrap(std::bit_cast<void*>(address), shape, dtype, place, std::move(options));
      },
      "address"_a, "shape"_a, "strides"_a, "dtype"_a, "device"_a, "is_read_only"_a = false, "owner"_a = nb::none());
  module.def("_is_shared", &is_shared);
  module.def("_strided", &bridge::strided);
  module.def("_copy_each", &bridge::copy_each, nb::call_guard<ReleasedGil>());
  module.def("_in_one_call", [](const nb::callable& function) {
    const ops::OneCall call;
    return nb::borrow<nb::any>(function());
  });
}

}  // namespace isobit::python

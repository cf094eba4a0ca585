#include "threads.h"

#include <memory>

#include "bindings.h"
#include "bridge/runtime.h"

namespace isobit::python {
namespace {

bool is_in_package(PyFrameObject* frame) {
  const nb::object globals = nb::handle(reinterpret_cast<PyObject*>(frame)).attr("f_globals");
  const nb::handle name = PyDict_GetItemString(globals.ptr(), "__name__");
  return name.is_valid() && nb::isinstance<nb::str>(name) &&
         std::string_view(nb::borrow<nb::str>(name).c_str()).starts_with("isobit.");
}

}  // namespace

std::string calling_line() {
  watch_for_thread_end();
  for (nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); held.is_valid();) {
    auto* const frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    if (!is_in_package(frame)) {
      const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
      const auto path = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(nb::getattr(code, "co_filename").ptr()));
      if (!path.is_valid()) throw nb::python_error();
      return path.c_str() + (", line " + std::to_string(PyFrame_GetLineNumber(frame)));
    }
    held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return "";
}

void watch_for_thread_end() {
  using Lifetime = std::shared_ptr<void>;
  thread_local std::weak_ptr<void> watched;
  if (!watched.expired()) return;
  auto lifetime = std::make_unique<Lifetime>(thread_lifetime());
  const nb::capsule holder(lifetime.get(), [](void* held) noexcept { delete static_cast<Lifetime*>(held); });
  watched = *lifetime.release();
  nb::borrow<nb::dict>(PyThreadState_GetDict())["isobit.thread"] = holder;
}

}  // namespace isobit::python

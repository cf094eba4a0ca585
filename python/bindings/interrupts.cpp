#include <chrono>
#include <csignal>
#include <thread>

#include "bindings.h"
#include "bridge/runtime.h"
#include "threads.h"

// Work without the GIL cannot ask Python about signals: taking the GIL under a device's lock could deadlock. So the
// library overhears SIGINT, for as long as the handler is the one that raises KeyboardInterrupt. Any other handler
// may want the work finished, and runs after it.
namespace isobit::python {
namespace {

thread_local bool is_main_thread = false;
thread_local int gil_releases = 0;

/// A SIGINT from before the GIL was released has already been dealt with.
bool is_unhandled() { return gil_releases > 0 || PyOS_InterruptOccurred() != 0; }

/// `signal.signal` ends the listening, and a notebook calls it for every cell.
void keep_listening() {
  constexpr std::chrono::milliseconds interval{1};
  static std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return;
  next = now + interval;
  // The `signal` module's own functions are Python code, which would let other threads and handlers run.
  static const nb::handle signals = nb::module_::import_("_signal").release();
  if (signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"))) interrupts::listen_for_sigint();
}

void become_main_thread() {
  is_main_thread = true;
  interrupts::unmask_sigint(is_unhandled);
  keep_listening();
}

void translate_interrupt(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const interrupts::Interrupted&) {
    // Otherwise Python would raise it a second time.
    PyOS_InterruptOccurred();
    PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
}

}  // namespace

ReleasedGil::ReleasedGil() {
  require_stack();
  is_main_thread ? keep_listening() : watch_for_thread_end();
  interrupts::check();
  ++gil_releases;
  state_ = PyEval_SaveThread();
}

ReleasedGil::~ReleasedGil() noexcept(false) {
  // At exit, Python ends a daemon thread from inside this call, by an unwinding that C++ frames would turn into an
  // abort. Such a thread sleeps here instead, until the process ends.
  struct Trap {
    bool is_set = true;
    ~Trap() {
      if (!is_set) return;
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } trap;
  PyEval_RestoreThread(state_);
  trap.is_set = false;
  --gil_releases;
}

void bind_interrupts() {
  nb::register_exception_translator(translate_interrupt);
  // Any thread may import, and only the main one runs pending calls.
  Py_AddPendingCall(
      [](void* /*nothing*/) noexcept {
        become_main_thread();
        return 0;
      },
      nullptr);
  nb::module_::import_("os").attr("register_at_fork")("after_in_child"_a = nb::cpp_function(become_main_thread));
  Py_AtExit(bridge::prepare_for_exit);
}

}  // namespace isobit::python

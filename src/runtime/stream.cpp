#include "runtime/stream.h"

#include "isobit/error.h"
#include "runtime/device.h"

namespace isobit::runtime {

bool Mark::is_foreign_to(const Stream& other) const {
  return stream && stream.get() != &other && !stream->is_known_done(ticket);
}

Stream::~Stream() {
  if (!device_.is_lost() && !is_borrowed_) driver_.destroy_queue(queue_);
}

void Stream::give_back() noexcept {
  if (device_.is_lost()) return;
  const auto held = device_.lock();
  const driver::Queue own = device_.default_stream()->queue();
  try {
    if (!is_known_done(submitted_)) driver_.wait(own, queue_);
  } catch (const Error&) {
    // Its owner has destroyed it already, or is capturing it.
    driver_.synchronize_all();
  }
  queue_ = own;
}

Mark Stream::mark() {
  const uint64_t ticket = ++submitted_;
  if (driver_.info().is_host) done_ = ticket;
  return {shared_from_this(), ticket};
}

void Stream::wait_for(const Mark& mark) {
  if (!mark.is_foreign_to(*this) || (mark.ticket <= awaited_ticket_ && awaited_.lock() == mark.stream)) return;
  driver_.wait(queue_, mark.stream->queue_);
  awaited_ = mark.stream;
  awaited_ticket_ = mark.stream->submitted_;
}

void Stream::synchronize() {
  const uint64_t ticket = submitted_;
  if ((is_known_done(ticket) && !is_borrowed_) || device_.is_lost()) return;
  driver_.synchronize(queue_);
  done_ = ticket;
}

void Stream::download(std::span<std::byte> to, driver::Memory from, int64_t offset) {
  const uint64_t ticket = submitted_;
  driver_.download(queue_, to, from, offset);
  done_ = ticket;
}

}  // namespace isobit::runtime

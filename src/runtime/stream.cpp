#include "runtime/stream.h"

#include "runtime/device.h"

namespace isobit::runtime {

bool Mark::is_foreign_to(const Stream& other) const {
  return stream && stream.get() != &other && !stream->is_known_done(ticket);
}

Stream::~Stream() {
  if (!device_.is_lost()) driver_.destroy_queue(queue_);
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
  if (is_known_done(ticket) || device_.is_lost()) return;
  driver_.synchronize(queue_);
  done_ = ticket;
}

void Stream::download(std::span<std::byte> to, driver::Memory from, int64_t offset) {
  const uint64_t ticket = submitted_;
  driver_.download(queue_, to, from, offset);
  done_ = ticket;
}

}  // namespace isobit::runtime

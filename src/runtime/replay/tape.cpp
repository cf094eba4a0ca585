#include "runtime/replay/tape.h"

#include <atomic>
#include <utility>

#include "base/check.h"
#include "runtime/device.h"

namespace isobit::runtime {
namespace {

thread_local Tape* running = nullptr;
/// It stays while the running tape is paused.
thread_local Tape* reading = nullptr;
std::atomic<uint64_t> last_serial = 0;

}  // namespace

Tape::Tape(Device& of_device, bool is_dry) : device(of_device), serial_(++last_serial), is_dry_(is_dry) {}

Tape::Scope::Scope(Tape* tape)
    : outer_(std::exchange(running, tape)), outer_reading_(std::exchange(reading, tape != nullptr ? tape : reading)) {}

Tape::Scope::~Scope() {
  running = outer_;
  reading = outer_reading_;
}

Tape* Tape::running_on(const Device& device) {
  return running != nullptr && &running->device == &device ? running : nullptr;
}

Tape* Tape::dry_on(const Device& device) {
  Tape* const tape = running_on(device);
  return tape != nullptr && tape->is_dry_ ? tape : nullptr;
}

uint64_t Tape::current_serial() { return running != nullptr ? running->serial_ : 0; }

void Tape::adopt(Buffer& buffer) {
  buffer.tape_ = serial_;
  buffer.slot_ = length(slots);
  slots.push_back({buffer.bytes()});
}

std::shared_ptr<Buffer> Tape::placeholder(int64_t bytes) {
  slots.push_back({bytes});
  return placeholder_of(length(slots) - 1);
}

std::shared_ptr<Buffer> Tape::placeholder_of(int slot) {
  auto buffer = std::make_shared<Buffer>(device.pool(), slots[slot].bytes);
  buffer->tape_ = serial_;
  buffer->slot_ = slot;
  return buffer;
}

int Tape::add_input(const Buffer& buffer) {
  constants_.emplace(&buffer, length(slots));
  slots.push_back({buffer.bytes()});
  return length(slots) - 1;
}

int Tape::slot_of(Buffer& buffer) {
  if (owns(buffer)) return buffer.slot_;
  const auto [found, is_new] = constants_.try_emplace(&buffer, length(slots));
  if (is_new) slots.push_back({buffer.bytes(), buffer.shared_from_this()});
  return found->second;
}

void Tape::note(const Runnable& kernel, Launch launch, std::span<Buffer* const> buffers) {
  for (BufferUse& use : launch.buffers) {
    invariant(!use.writes || owns(*buffers[use.slot]), "a launch would overwrite a tape's constant");
    use.slot = slot_of(*buffers[use.slot]);
  }
  launch.build = nullptr;
  entries.push_back({kernel, std::move(launch)});
}

bool can_overwrite(const std::shared_ptr<Buffer>& buffer, const Device& device) {
  const Tape* tape = Tape::running_on(device);
  return buffer.use_count() == 1 && !buffer->is_shared() && (tape == nullptr || tape->owns(*buffer));
}

void require_readable(const Buffer& buffer) {
  if (running == nullptr) return;
  require<TypeError>(
      !(running->owns(buffer) || buffer.is_shared()),
      "compile: the function waits for a value that it computes, as item(), an if on an array, a mask index or a "
      "kernel with unproven indices does, and a replay cannot; return the array and look at it outside, or use where");
  if (const auto found = running->constants_.find(&buffer); found != running->constants_.end())
    running->read_by_host.insert(found->second);
}

}  // namespace isobit::runtime

void isobit::detail::note_number_read(int number) {
  if (runtime::reading != nullptr) runtime::reading->numbers_read.insert(number);
}

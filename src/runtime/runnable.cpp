#include "runtime/runnable.h"

#include <algorithm>
#include <limits>

#include "base/interrupts.h"
#include "driver/thread_pool.h"
#include "isobit/small_vector.h"
#include "runtime/counters.h"
#include "runtime/options.h"
#include "runtime/profile/profiler.h"
#include "runtime/replay/tape.h"

namespace isobit::runtime {

int64_t Runnable::stack_bytes() const {
  // For the registers that a compiler spills, and for the interpreter's recursion.
  int64_t bytes = 128 << 10;
  if (module == nullptr) return bytes;
  for (const ir::Memory& memory : interpreter->kernel().memories) {
    if (!memory.is_dynamic) bytes += int64_t{memory.size} * itemsize(memory.dtype);
  }
  return bytes;
}

void Runnable::launch(Stream& stream, int64_t groups, std::span<const BufferUse> buffers,
                      std::span<const uint64_t> words) const {
  if (groups == 0) return;
  interrupts::check();
  if (Tape* tape = Tape::running_on(stream.device())) tape->note(*this, groups, buffers, words);
  for (const BufferUse& use : buffers) use.buffer->before_access(stream, use.writes);
  const int threads = current_options().threads.value_or(std::numeric_limits<int>::max());
  const bool is_timed = profiler::is_on();
  const double called = is_timed ? profiler::now() : 0;
  std::unique_ptr<driver::Stopwatch> stopwatch;
  if (module != nullptr) {
    SmallVector<driver::Memory> memories(buffers.size());
    std::ranges::transform(buffers, memories.begin(), [](const BufferUse& use) { return use.buffer->memory(); });
    stopwatch = module->launch({stream.queue(), groups, group_size(), memories, words, threads, is_timed});
  } else {
    std::vector<std::span<std::byte>> spans(buffers.size());
    std::ranges::transform(buffers, spans.begin(), [](const BufferUse& use) {
      return std::span(static_cast<std::byte*>(use.buffer->memory()), use.buffer->bytes());
    });
    if (interpreter->waits()) {
      interpreter->run_together(spans, words, groups);
    } else {
      driver::parallel_for(groups, threads,
                           [&](int64_t first, int64_t last) { interpreter->run(spans, words, first, last); });
    }
  }
  ++counters.launches;
  const Mark mark = stream.mark();
  for (const BufferUse& use : buffers) use.buffer->after_access(mark, use.writes);
  if (!is_timed) return;
  int64_t bytes = 0;
  for (const BufferUse& use : buffers) bytes += use.bytes;
  profiler::record({&stream.device(), interpreter->kernel().name, false, called, &stream, bytes, groups, group_size()},
                   std::move(stopwatch));
}

}  // namespace isobit::runtime

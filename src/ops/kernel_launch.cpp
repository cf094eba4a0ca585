#include <utility>

#include "base/interrupts.h"
#include "base/platform.h"
#include "graph/evaluate.h"
#include "ops/kernel_scatter.h"
#include "runtime/options.h"

namespace isobit {
namespace {

using graph::Ref;
using lang::Id;
using lang::Kind;
using lang::Port;
using lang::Word;

/// Runs a call's phases. If one may fail, all work on copies, so that an error leaves every array as it was.
class Launcher {
 public:
  Launcher(const ops::Recording& recording, std::span<const detail::KernelArgument> arguments)
      : recording_(recording),
        arguments_(arguments),
        call_(recording, arguments),
        program_(recording.program),
        checks_(graph::checks_of(call_.arrays)),
        stream_(*runtime::current_stream(call_.device)),
        watches_(call_.device.only_interprets() && call_.device.target().family == Target::Family::cpu &&
                 runtime::Tape::running_on(call_.device) == nullptr) {}

  std::vector<Array> run(int own_copies) {
    const auto held = call_.device.lock();
    const bool is_foreseen =
        std::ranges::all_of(program_.phases, [&](const lang::Phase& phase) { return has_known_counts(phase); });
    const bool scatters = std::ranges::count(program_.code, Kind::scatter, &lang::Statement::kind) > 0;
    const bool may_fail = watches_ || scatters || !is_foreseen || sums_after_storing() ||
                          std::ranges::any_of(call_.notes, &lang::Note::is_unproven);
    gather_arrays(may_fail ? 0 : own_copies);

    // Whatever can fail comes before the first launch, since that may overwrite an array.
    std::vector<Step> steps;
    for (const lang::Phase& phase : program_.phases) {
      steps.push_back(prepare(phase));
      if (!is_foreseen) finish(steps.back());
    }
    const auto whole = interrupts::hold_off(is_in_place_);
    for (int i = 0; is_foreseen && i < length(steps); ++i) finish(steps[i]);
    call_.device.submit();

    for (int number = 0; number < length(program_.arrays); ++number) {
      const lang::ArrayInfo& info = program_.arrays[number];
      if (info.is_written) call_.arrays[number].node->checks = checks_;
      if (info.is_written && info.argument >= 0)
        *std::get<Array*>(arguments_[info.argument]) = Array(call_.arrays[number]);
    }
    for (const auto& [id, cell] : cells_) cell.node->checks = checks_;
    std::vector<Array> results;
    results.reserve(program_.results.size());
    for (const lang::Result& result : program_.results)
      results.emplace_back(result.array >= 0 ? call_.arrays[result.array] : scalar(result.value));
    return results;
  }

 private:
  struct Step {
    const lang::Phase* phase;
    const lang::Lowered* lowered = nullptr;
    runtime::Runnable kernel{};
    int64_t groups = 0;
    int64_t iterations = 0;
    std::vector<uint64_t> words{};
    /// By port; none yet for a total of an earlier phase, or for a log.
    std::vector<Ref> buffers{};
  };

  bool has_known_counts(const lang::Phase& phase) const {
    const lang::Statement& loop = program_[phase.first];
    return loop.kind != Kind::parallel ||
           std::ranges::all_of(loop.operands, [&](Id count) { return program_[count].is_host; });
  }

  /// Whether a total is added up between two phases, which takes memory and a compile, after an argument has changed.
  bool sums_after_storing() const {
    bool has_stored = false;
    for (int number = 0; number + 1 < length(program_.phases); ++number) {
      const lang::Phase& phase = program_.phases[number];
      for (Id id = phase.first; id < phase.last; ++id) {
        const lang::Statement& statement = program_[id];
        has_stored = has_stored || (statement.stores() && program_.arrays[statement.slot].argument >= 0);
      }
      const auto is_total = [&](Id cell) { return program_[cell].kind == Kind::total; };
      if (has_stored && std::ranges::any_of(program_.phases[number].cells, is_total)) return true;
    }
    return false;
  }

  Ref fresh(const Shape& shape, DType dtype) {
    const int64_t size = layout::element_count(shape);
    return graph::stored(call_.device.allocate(std::max<int64_t>(size, 1) * itemsize(dtype), stream_), 0, size, dtype,
                         layout::View::row_major(shape), call_.device);
  }
  Ref zeros(int64_t size, DType dtype) {
    Ref ref = graph::constant({std::max<int64_t>(size, 1)}, dtype, {}, call_.device);
    evaluate(ref);
    return ref;
  }
  Ref scalar(Id id) {
    if (!program_[id].is_host) return cells_.at(id);
    return graph::constant({}, program_[id].dtype, call_.host.get(id), call_.device);
  }

  /// Evaluates what is read, and gives each array that is written a row-major buffer that nothing else reads.
  void gather_arrays(int own_copies) {
    SmallVector<graph::Node*> read;
    for (int number = 0; number < length(program_.arrays); ++number) {
      const lang::ArrayInfo& info = program_.arrays[number];
      if (!info.is_written) read.push_back(call_.arrays[number].node.get());
      if (info.is_written && info.argument >= 0) check_writable(info);
    }
    graph::evaluate(read);
    for (int number = 0; number < length(program_.arrays); ++number) {
      Ref& array = call_.arrays[number];
      if (program_.arrays[number].is_written) array = writable(number, own_copies);
      views_.push_back({array.view.shape, array.view.strides, array.view.offset + array.node->offset});
    }
  }

  void check_writable(const lang::ArrayInfo& info) const {
    require<TypeError>(std::holds_alternative<Array*>(arguments_[info.argument]),
                       "{}: stores to {}, which is const; pass an array that can take a new value", program_.name,
                       info.name);
    for (const lang::ArrayInfo& other : program_.arrays) {
      const bool is_twin = other.is_written && other.argument > info.argument &&
                           ops::array_of(arguments_[other.argument]) == ops::array_of(arguments_[info.argument]);
      require(!is_twin, "{}: stores to both {} and {}, which are one array; pass two", program_.name, info.name,
              other.name);
    }
  }

  Ref writable(int number, int own_copies) {
    const int argument = program_.arrays[number].argument;
    Ref& own = call_.arrays[number];
    const bool is_overwritten = overwrites(program_, call_.host, number, own.view.shape);
    const bool is_whole = own.view.is_row_major() && own.view.size() == own.node->size && own.view.size() > 0;
    if (argument >= 0 && is_whole && ops::array_of(arguments_[argument])->copies() <= own_copies &&
        (!is_overwritten || own.node->buffer != nullptr)) {
      const Ref& given = ops::array_of(arguments_[argument])->impl();
      own.node.reset();
      evaluate(given);
      if (!is_overwritten) graph::run_readers_before_update(given.node, *given.node);
      if (given.node.use_count() == 1 && runtime::can_overwrite(given.node->buffer, call_.device)) {
        is_in_place_ = true;
        return given;
      }
      own = given;
    }
    if (is_overwritten) return fresh(own.view.shape, own.node->dtype);
    Ref copy = graph::row_major_copy(own);
    evaluate(copy);
    return copy;
  }

  Step prepare(const lang::Phase& phase) {
    Step step{&phase};
    const Shape counts = call_.counts(phase, [&](Id count) { return graph::read<int64_t>(cells_.at(count)); });
    if (layout::element_count(counts) == 0) return step;
    // A compiled kernel may allow smaller groups than its device does, and then the plan is made again.
    for (Target target = call_.device.target();;
         target.max_group_size = static_cast<int>(floor_pow2(step.kernel.max_group_size()))) {
      const lang::Plan chosen =
          lang::plan({program_, call_.host, call_.notes, views_}, phase, counts, target, watches_);
      require<DeviceError>(chosen.variant.group_size <= target.max_group_size,
                           "{}: has {} threads a program, and {} allows it {}; use fewer warps", program_.name,
                           chosen.variant.group_size, call_.device.name(), target.max_group_size);
      const auto& entry = recording_.lower(phase, chosen.variant);
      step.lowered = &entry.lowered;
      step.kernel = call_.device.prepare(entry.key, [&] { return entry.lowered.kernel; }, work(phase, counts));
      if (step.kernel.max_group_size() < step.kernel.group_size()) continue;
      step.groups = chosen.groups;
      step.iterations = layout::element_count(counts);
      for (const Word& word : step.lowered->words) step.words.push_back(word_for(word, counts, chosen.chunk));
      for (const Port& port : step.lowered->ports) step.buffers.push_back(buffer_for(port, chosen.groups));
      return step;
    }
  }

  /// Roughly, in instructions. Nobody knows how long a serial loop is, so it counts as long.
  double work(const lang::Phase& phase, const Shape& counts) const {
    double each = 0;
    for (Id id = phase.first; id < phase.last; ++id) {
      each += program_[id].kind == Kind::serial
                  ? 1e9
                  : 4.0 * static_cast<double>(layout::element_count(program_[id].shape()));
    }
    return each * static_cast<double>(layout::element_count(counts));
  }

  uint64_t word_for(const Word& word, const Shape& counts, int64_t chunk) const {
    switch (word.source) {
      case Word::Source::host: return call_.host.get(word.number)[word.axis];
      case Word::Source::size: return views_[word.number].shape[word.axis];
      case Word::Source::stride: return views_[word.number].strides[word.axis];
      case Word::Source::offset: return views_[word.number].offset;
      case Word::Source::count: return counts[word.axis];
      default: return chunk;
    }
  }

  Ref buffer_for(const Port& port, int64_t groups) {
    switch (port.source) {
      case Port::Source::array: {
        const Ref& array = call_.arrays[port.number];
        return array.node->buffer != nullptr ? array : fresh({}, array.node->dtype);
      }
      case Port::Source::cell:
        return port.is_written ? cells_[port.number] = fresh({}, program_[port.number].dtype) : Ref();
      case Port::Source::leaves: return fresh({groups}, program_[port.number].dtype);
      case Port::Source::status: return zeros(1, uint64);
      case Port::Source::writers:
      case Port::Source::readers: return zeros(views_[port.number].last_position() + 1, int64);
      default: return {};
    }
  }

  void finish(Step& step) {
    const bool has_run = step.groups > 0;
    const lang::Phase& phase = *step.phase;
    std::map<Id, Ref> leaves;
    if (has_run) {
      ops::UpdateLogs logs(call_, phase, step.iterations);
      if (logs.need_counting()) {
        launch(on_copies(step), logs);
        logs.make_room();
      }
      leaves = launch(std::move(step), logs);
      logs.apply();
    }
    for (const Id id : phase.cells) {
      const lang::Statement& total = program_[id];
      if (total.kind != Kind::total) continue;
      const uint64_t identity = total.reduction->identity(part_dtype(total.dtype), 0);
      cells_[id] = has_run ? graph::reduce(*total.reduction, {leaves.at(id)}, leaves.at(id).node->dtype, {1}, {})
                           : graph::constant({}, total.dtype, {identity, identity}, call_.device);
    }
  }

  /// The same step, but that no array sees its stores.
  Step on_copies(Step step) const {
    for (int i = 0; i < length(step.buffers); ++i) {
      const Port& port = step.lowered->ports[i];
      if (port.source != Port::Source::array || !port.is_written) continue;
      const graph::Node& node = *step.buffers[i].node;
      const int64_t size = node.buffer->bytes() / itemsize(node.dtype);
      step.buffers[i] = graph::row_major_copy(
          graph::stored(node.buffer, 0, size, node.dtype, layout::View::row_major({size}), call_.device));
      evaluate(step.buffers[i]);
    }
    return step;
  }

  /// Returns the leaves of each total.
  std::map<Id, Ref> launch(Step step, const ops::UpdateLogs& logs) {
    for (int i = 0; i < length(step.words); ++i) {
      const Word& word = step.lowered->words[i];
      if (word.source == Word::Source::capacity) step.words[i] = logs.capacity(word.number);
    }
    std::map<Id, Ref> leaves;
    const Ref* status = nullptr;
    SmallVector<runtime::BufferUse> uses;
    for (int i = 0; i < length(step.buffers); ++i) {
      const Port& port = step.lowered->ports[i];
      Ref& buffer = step.buffers[i];
      if (buffer.node == nullptr)
        evaluate(buffer = port.source == Port::Source::cell ? cells_.at(port.number) : logs.buffer(port));
      if (port.source == Port::Source::leaves) leaves[port.number] = buffer;
      if (port.source == Port::Source::status) status = &buffer;
      uses.push_back({buffer.node->buffer.get(), port.is_written, buffer.view.size() * itemsize(buffer.node->dtype)});
    }
    std::optional<OptionsScope> one_by_one;
    if (watches_) one_by_one.emplace(Options{.threads = 1});
    step.kernel.launch(stream_, step.groups, uses, step.words);
    if (const uint64_t code = status != nullptr ? graph::read<uint64_t>(*status) : 0; code != 0)
      raise(lang::Fault(code));
    return leaves;
  }

  [[noreturn]] void raise(const lang::Fault& fault) const {
    checks_.require_passed();
    const lang::Statement& statement = program_[fault.statement];
    const std::string& array = program_.arrays[statement.slot].name;
    const layout::View& view = views_[statement.slot];
    const std::string place = statement.location > 0 ? "\n  at " + program_.locations[statement.location] : "";
    if (statement.kind == Kind::check) {
      fail<IndexError>("{}: index {}{} is out of range for axis {} of {}, which has size {}; no array has changed{}",
                       program_.name, fault.index, std::abs(fault.index) == lang::Fault::furthest ? " or beyond" : "",
                       statement.axis, array, view.shape[statement.axis], place);
    }
    Shape element(view.shape.size());
    for (int axis = 0; axis < view.rank(); ++axis)
      element[axis] = (fault.index - view.offset) / view.strides[axis] % view.shape[axis];
    fail<RaceError>(
        "{}: parallel iterations race on {} at index {}: one writes it, and another reads or writes it; "
        "store to a second array, or make the loop serial{}",
        program_.name, array, element, place);
  }

  const ops::Recording& recording_;
  std::span<const detail::KernelArgument> arguments_;
  ops::KernelCall call_;
  const lang::Program& program_;
  /// Whatever the kernel gives may depend on any of its arrays.
  graph::Checks checks_;
  runtime::Stream& stream_;
  bool watches_;
  /// It stores to an argument's own buffer.
  bool is_in_place_ = false;
  std::vector<layout::View> views_;
  std::map<Id, Ref> cells_;
};

}  // namespace

std::vector<Array> detail::launch(const ops::Recording& recording, std::span<const KernelArgument> arguments,
                                  int own_copies) {
  const platform::DefaultFloatMode float_mode;
  return Launcher(recording, arguments).run(own_copies);
}

}  // namespace isobit

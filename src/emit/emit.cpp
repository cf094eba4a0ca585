#include "emit/emit.h"

#include <array>
#include <utility>

#include "base/check.h"
#include "base/text.h"
#include "emit/expressions.h"
#include "passes/passes.h"

namespace isobit::emit {
namespace {

using namespace ir;

/// The parts of a load or a store, as text.
struct AccessText {
  bool is_store;
  Type type;
  Hints hints;
  Memory memory;
  /// The variable loaded into or stored from.
  std::string value;
  std::string array;
  std::string index;
  /// Empty where the instruction has none.
  std::string stride;
  std::string condition;
  std::string count;

  std::string lane(std::string_view number) const {
    return fmt::format("{}[{} + {}{}]", array, index, number, stride.empty() ? "" : " * " + stride);
  }
  std::string move(std::string_view place, std::string_view held) const {
    return fmt::format("{} = {};", is_store ? place : held, is_store ? held : place);
  }
};

/// Whether an `fma` is a link in a chain that starts from a variable.
bool is_accumulation(const Kernel& kernel, const Instruction& fma) {
  const Instruction* link = &fma;
  while (link->op == Opcode::fma) link = &kernel.code[link->operands[2]];
  return link->op == Opcode::read;
}

/// The dialect's own statement for an instruction, or nothing.
std::string_view spelling(const Dialect& dialect, const Kernel& kernel, const Instruction& instruction) {
  const Opcode op = instruction.op;
  if ((op == Opcode::min || op == Opcode::max) && is_bound(kernel.code[instruction.operands[1]])) {
    const std::string_view simpler = dialect.spelling(fmt::format("{}_bound.{}", name(op), name(instruction.type)));
    if (!simpler.empty()) return simpler;
  }
  if (op == Opcode::fma) {
    const std::string_view onto = dialect.spelling(fmt::format("fma_onto.{}", name(instruction.type)));
    if (!onto.empty() && is_accumulation(kernel, instruction)) return onto;
  }
  std::string signature = fmt::format("{}.{}", name(op), name(instruction.type));
  if ((op == Opcode::pair_f16 || op == Opcode::pair_bf16) && instruction.immediate != 0) signature.insert(0, "number_");
  if (op == Opcode::convert) signature += "." + name(kernel.type_of(instruction.operands[0]));
  const std::string_view own = dialect.spelling(signature);
  return own.empty() && op == Opcode::exchange ? dialect.spelling("exchange") : own;
}

class Emitter {
 public:
  Emitter(const Kernel& kernel, const Dialect& dialect) : kernel_(kernel), dialect_(dialect), c_(kernel, dialect) {}

  std::string run() {
    const std::string entry = open_kernel();
    for (const Instruction& instruction : kernel_.code) {
      if (instruction.op == Opcode::share) line(spell_share("share_setup", instruction));
    }
    for (int map = 0; map < length(kernel_.tensor_maps); ++map) line(filled("tensor_map_setup", map));
    for (int number = 0; number < length(kernel_.memories); ++number) {
      const Memory& memory = kernel_.memories[number];
      if (memory.arrivals > 0) line(filled("mbarrier_setup", number, memory.size, memory.arrivals));
    }
    if (kernel_.cluster_size > 1) line(required("cluster_arrive"));
    if (std::ranges::any_of(kernel_.memories, &Memory::arrivals)) {
      line(kernel_.cluster_size > 1 ? required("cluster_wait") : dialect_.barrier);
      cluster_has_met_ = true;
    }
    if (kernel_.starts_early) line(required("start_early"));
    for (Id id = 0; id < length(kernel_.code); ++id) statement(id);
    if (streams_) line(dialect_.spelling("stream_fence"));
    return fmt::format("{}\n{}\n{}}}\n", c_.typedefs(), entry, body_);
  }

 private:
  void line(std::string_view text) { body_.append(2 * depth_, ' ').append(text).append("\n"); }

  std::string open_kernel() {
    std::vector<std::string> parameters;
    if (!dialect_.first_parameters.empty()) parameters.emplace_back(dialect_.first_parameters);
    int buffers = 0;
    int dynamic_bytes = 0;
    const auto for_members = [&](std::string_view part) {
      return filled(part, kernel_.members, kernel_.buffer_count(), kernel_.argument_count + 1);
    };
    if (kernel_.members > 0) line(for_members("member_setup"));
    if (kernel_.dynamic_bytes() > 0 && !dialect_.dynamic_memory.empty()) line(dialect_.dynamic_memory);
    for (int number = 0; number < length(kernel_.memories); ++number) {
      const Memory& memory = kernel_.memories[number];
      const std::string type = (memory.is_mailbox ? "volatile " : "") + c_.type({memory.dtype});
      if (memory.space == Memory::Space::global && kernel_.members > 0) {
        line(fmt::format("{0}* const m{1} = ({0}*)buffers.of[member][{2}];", type, number, buffers++));
      } else if (memory.space == Memory::Space::global) {
        parameters.push_back(fmt::format(fmt::runtime(dialect_.buffer_parameter), fmt::arg("type", type),
                                         fmt::arg("memory", number), fmt::arg("slot", buffers++)));
      } else if (memory.is_dynamic) {
        line(fmt::format("{0}* const m{1} = ({0}*)(dynamic_memory + {2});", type, number, dynamic_bytes));
        dynamic_bytes += memory.dynamic_bytes();
      } else {
        line(fmt::format("{}{} m{}[{}] __attribute__((aligned(64)));",
                         memory.space == Memory::Space::shared ? dialect_.shared : "", type, number, memory.size));
      }
    }
    for (int slot = 0; slot < kernel_.argument_count && !dialect_.argument_parameter.empty(); ++slot) {
      parameters.push_back(fmt::format(fmt::runtime(dialect_.argument_parameter), fmt::arg("slot", slot)));
      if (kernel_.members > 0) line(fmt::format("const {} = arguments.of[member][{}];", parameters.back(), slot));
    }
    if (kernel_.members > 0) parameters = {for_members("member_parameters")};
    for (int map = 0; map < length(kernel_.tensor_maps); ++map) parameters.push_back(filled("tensor_map", map));
    return (kernel_.members > 0 ? for_members("member_types") : "") +
           fmt::format(
               fmt::runtime(dialect_.entry), fmt::arg("name", entry_name(kernel_)),
               fmt::arg("group_size", kernel_.group_size),
               fmt::arg("resident", kernel_.resident_groups > 0 ? fmt::format(", {}", kernel_.resident_groups) : ""),
               fmt::arg("cluster", kernel_.cluster_size > 1
                                       ? fmt::format(fmt::runtime(dialect_.cluster), kernel_.cluster_size)
                                       : ""),
               fmt::arg("parameters", join(parameters, dialect_.parameter_separator)));
  }

  std::string_view qualifier(const Memory& memory) const {
    if (memory.space == Memory::Space::local) return dialect_.to_local;
    return memory.space == Memory::Space::global ? dialect_.to_global : dialect_.to_shared;
  }

  void statement(Id id) {
    const Instruction& instruction = kernel_.code[id];
    const auto operand = [&](int position) { return c_.value(instruction.operands[position]); };
    const Opcode op = instruction.op;
    if (op == Opcode::else_ || op == Opcode::end) --depth_;
    switch (op) {
      case Opcode::constant: break;
      case Opcode::load:
      case Opcode::store: access(id); break;
      case Opcode::write: line(fmt::format("{} = {};", operand(0), operand(1))); break;
      case Opcode::prefetch:
        if (!dialect_.spelling("prefetch").empty()) line(filled("prefetch", instruction.immediate, operand(0)));
        break;
      case Opcode::increase: line(filled("increase", instruction.immediate, operand(0), operand(1))); break;
      case Opcode::barrier: line(dialect_.barrier); break;
      case Opcode::share:
        if (!std::exchange(cluster_has_met_, true)) line(dialect_.spelling("cluster_wait"));
        line(spell_share("share", instruction));
        break;
      case Opcode::copy_async:
        line(filled(name(op), instruction.immediate, operand(0), kernel_.code[instruction.operands[3]].immediate,
                    operand(1), operand(2)));
        break;
      case Opcode::arrive:
        line(instruction.operands.size() > 3
                 ? filled("arrive_in", instruction.immediate, operand(0), operand(1), operand(3))
                 : filled(operand(2) == "0" ? "arrive" : "arrive_with_bytes", instruction.immediate, operand(0),
                          operand(1), operand(2)));
        break;
      case Opcode::await: line(filled(name(op), instruction.immediate, operand(0), operand(1))); break;
      case Opcode::copy_box: line(spell_box(instruction)); break;
      case Opcode::load_matrices:
        line(filled(fmt::format("load_matrices.{}", instruction.type.lanes), c_.value(id), instruction.immediate,
                    operand(0), operand(1) == "1" ? ".trans" : ""));
        break;
      case Opcode::fence_stores:
      case Opcode::commit_copies:
      case Opcode::wait_copies:
      case Opcode::fence_mmas:
      case Opcode::commit_mmas:
      case Opcode::wait_mmas:
        line(filled(name(op), instruction.immediate, constraints(instruction.accumulators(), "+")));
        break;
      case Opcode::mma: line(spell_mma(instruction)); break;
      case Opcode::if_:
        line("if (" +
             fmt::format(fmt::runtime(instruction.immediate == rare_branch ? dialect_.rarely : "{}"), operand(0)) +
             ") {");
        break;
      case Opcode::else_: line("} else {"); break;
      case Opcode::loop: line("for (;;) {"); break;
      case Opcode::break_unless: line(fmt::format("if (!{}) break;", operand(0))); break;
      case Opcode::exit: line("return;"); break;
      case Opcode::end: line("}"); break;
      default: define(id);
    }
    if (op == Opcode::if_ || op == Opcode::else_ || op == Opcode::loop) ++depth_;
  }

  /// Fills in a spelling. The immediate follows the operands.
  std::string spell(std::string_view spelling, Id id, std::string_view subscript) {
    const Instruction& instruction = kernel_.code[id];
    std::array<std::string, 5> parts{c_.value(id).append(subscript)};
    std::size_t next = 1;
    for (const Id operand : instruction.operands) parts.at(next++) = c_.value(operand).append(subscript);
    parts.at(next) = std::to_string(instruction.immediate);
    return fmt::format(fmt::runtime(spelling), parts[0], parts[1], parts[2], parts[3], parts[4]);
  }

  std::string_view required(std::string_view signature) const {
    invariant(!dialect_.spelling(signature).empty(), "the dialect has no {}", signature);
    return dialect_.spelling(signature);
  }

  template <class... Parts>
  std::string filled(std::string_view signature, const Parts&... parts) const {
    return fmt::format(fmt::runtime(required(signature)), parts...);
  }

  std::string spell_share(std::string_view part, const Instruction& share) {
    return filled(part, share.immediate, kernel_.memories[share.immediate].size, kernel_.cluster_size,
                  c_.value(share.operands[0]));
  }

  /// {places} numbers the {coordinates} as the inputs of an `asm`, from 3 on.
  std::string spell_box(const Instruction& copy) {
    const auto coordinates = std::span(copy.operands).subspan(2);
    return filled(copy.box.is_multicast ? "multicast_box" : "copy_box", fmt::arg("rank", coordinates.size()),
                  fmt::arg("to", fmt::format("m{} + {}", copy.box.memory, c_.value(copy.operands[1]))),
                  fmt::arg("map", copy.box.map), fmt::arg("members", low_bits(kernel_.cluster_size)),
                  fmt::arg("mbarrier", fmt::format("m{} + {}", copy.immediate, c_.value(copy.operands[0]))),
                  fmt::arg("places", places(3, length(coordinates))),
                  fmt::arg("coordinates", constraints(coordinates, "")));
  }

  static std::string places(int first, int count) {
    std::string text = "{";
    for (int i = 0; i < count; ++i) text += fmt::format("%{}{}", first + i, i + 1 < count ? ", " : "}");
    return text;
  }

  /// Lists values as the operands of an `asm`.
  std::string constraints(std::span<const Id> values, std::string_view mode) {
    return join(values, ", ", [&](Id id) {
      const DType dtype = kernel_.type_of(id).dtype;
      return fmt::format(R"("{}{}"({}))", mode, dtype == float64 ? 'd' : dtype == float32 ? 'f' : 'r', c_.value(id));
    });
  }

  /// {a}, {b} and {c} list the registers of each matrix. For an `asm`, {outputs} and {inputs} list them with their
  /// constraints, and {c_places}, {a_places} and {b_places} number those. Where there are panels, {places} numbers two
  /// inputs, or {b_place} the one after {a_inputs}. For a built-in, {results} assigns the accumulators from a vector
  /// `d`.
  std::string spell_mma(const Instruction& instruction) {
    const auto& [row, first_k, is_across, rows, starts_from_zero] = instruction.mma;
    const std::span<const Id> c = instruction.accumulators();
    const auto inputs = std::span(instruction.operands).first(instruction.operands.size() - c.size());
    const auto a = inputs.first(row->operand_count(row->a));
    const auto b = inputs.subspan(a.size());
    const auto list = [&](std::span<const Id> ids) { return join(ids, ", ", [&](Id id) { return c_.value(id); }); };
    const std::string results =
        join(c, " ", [&, i = 0](Id id) mutable { return fmt::format("{} = d[{}];", c_.value(id), i++); });
    return filled(
        row->name, fmt::arg("a", list(a)), fmt::arg("b", list(b)), fmt::arg("c", list(c)),
        fmt::arg("outputs", constraints(c, "+")), fmt::arg("inputs", constraints(inputs, "")),
        fmt::arg("c_places", places(0, length(c))), fmt::arg("a_places", places(length(c), length(a))),
        fmt::arg("b_places", places(length(c) + length(a), length(b))), fmt::arg("a_inputs", constraints(a, "")),
        fmt::arg("b_place", fmt::format("%{}", c.size() + a.size())),
        fmt::arg("places", fmt::format("%{}, %{}", c.size(), c.size() + 1)), fmt::arg("results", results),
        fmt::arg("type", name(Type{row->dtype})), fmt::arg("m", row->shape.m), fmt::arg("n", row->n_with(length(c))),
        fmt::arg("k", row->shape.k), fmt::arg("memory", instruction.immediate), fmt::arg("first_k", first_k),
        fmt::arg("adds", int{!starts_from_zero}), fmt::arg("a_across", int{is_across[0]}),
        fmt::arg("b_across", int{is_across[1]}));
  }

  void define(Id id) {
    const Instruction& instruction = kernel_.code[id];
    const std::string declaration = c_.type(instruction.type) + " " + c_.value(id);
    const std::string_view found =
        instruction.op == Opcode::any
            ? dialect_.spelling(
                  fmt::format("any.{}", c_.representation(kernel_.type_of(instruction.operands[0])).bytes()))
            : spelling(dialect_, kernel_, instruction);
    if (!found.empty()) {
      const std::string spelled = spell(found, id, "");
      line(found.starts_with("{0} = ") ? c_.type(instruction.type) + " " + spelled : declaration + "; " + spelled);
    } else if (instruction.op == Opcode::fma || instruction.op == Opcode::sqrt) {
      const std::string scalar = fmt::format("{}.{}", name(instruction.op), name(Type{instruction.type.dtype}));
      line(fmt::format("{}; for (int j = 0; j < {}; ++j) {}", declaration, instruction.type.lanes,
                       spell(dialect_.spelling(scalar), id, "[j]")));
    } else {
      line(fmt::format("{} = {};", declaration, c_.expression(instruction)));
    }
  }

  AccessText describe(Id id) {
    const Instruction& instruction = kernel_.code[id];
    const auto text = [&](Id operand) { return operand == none ? std::string() : c_.value(operand); };
    const bool is_store = instruction.op == Opcode::store;
    const Id moved = is_store ? instruction.operands[value_operand] : id;
    const Id guard = instruction.operands[guard_operand];
    const bool is_counted = guard != none && kernel_.type_of(guard).dtype != bool_;
    AccessText access{.is_store = is_store,
                      .type = kernel_.type_of(moved),
                      .hints = instruction.hints,
                      .memory = kernel_.memories[instruction.immediate],
                      .value = c_.value(moved),
                      .array = fmt::format("m{}", instruction.immediate),
                      .index = text(instruction.operands[index_operand]),
                      .stride = text(instruction.operands[stride_operand]),
                      .condition = text(is_counted ? none : guard),
                      .count = text(is_counted ? guard : none)};
    if (is_counted && access.type.lanes == 1) access.condition = std::exchange(access.count, "") + " > 0";
    return access;
  }

  void access(Id id) {
    const AccessText access = describe(id);
    if (kernel_.type_of(kernel_.code[id].operands[index_operand]).lanes > 1) return lanewise(id, access);
    if (!access.is_store) {
      if (access.condition.empty() && access.count.empty()) return line(c_.type(access.type) + " " + whole(access));
      const std::vector<std::string_view> zeros(dialect_.has_vectors() ? 1 : access.type.lanes, "0");
      line(fmt::format("{} {} = {{{}}};", c_.type(access.type), access.value, join(zeros, ", ")));
    }
    if (!access.count.empty()) {
      line(fmt::format("if (__builtin_expect({} >= {}, 1)) {{ {} }}", access.count, access.type.lanes, whole(access)));
      line(fmt::format("else if ({} > 0) {{ {} }}", access.count, partial(access)));
    } else {
      line(access.condition.empty() ? whole(access) : fmt::format("if ({}) {{ {} }}", access.condition, whole(access)));
    }
  }

  void lanewise(Id id, const AccessText& access) {
    const std::string type = c_.type(access.type);
    const std::string index = c_.type(kernel_.type_of(kernel_.code[id].operands[index_operand]));
    const Id guard = kernel_.code[id].operands[guard_operand];
    if (!access.is_store) line(fmt::format("{} {} = {{0}};", type, access.value));
    const int size = itemsize(access.type.dtype);
    const std::string_view gather = dialect_.spelling(fmt::format("gather.{}.{}", size, access.type.lanes));
    if (!access.is_store && !gather.empty() && size == itemsize(access.memory.dtype) &&
        kernel_.type_of(kernel_.code[id].operands[index_operand]).dtype == int32) {
      const Type mask = access.type.with(signed_of_size(size));
      return line(fmt::format("{{ {} on = {}; {} }}", c_.type(mask), c_.mask(guard, mask),
                              fmt::format(fmt::runtime(gather), access.value, access.array, access.index, "on")));
    }
    // Indexing copies lets the vectors themselves stay in registers.
    std::string copies = fmt::format("{} t = {}; {} at = {};", type, access.value, index, access.index);
    if (guard != none) copies += fmt::format(" {} on = {};", c_.type(kernel_.type_of(guard)), access.condition);
    line(fmt::format("{{ {} for (int j = 0; j < {}; ++j) {}{}{} }}", copies, access.type.lanes,
                     guard != none ? "if (on[j]) " : "", access.move(access.array + "[at[j]]", "t[j]"),
                     access.is_store ? "" : fmt::format(" {} = t;", access.value)));
  }

  std::string pointer(const AccessText& access) {
    const bool is_c_vector = dialect_.has_vectors() && access.type.lanes > 1;
    return fmt::format("({}{}*)({} + {})", qualifier(access.memory),
                       is_c_vector ? c_.unaligned_type(access.type) : c_.type(access.type), access.array, access.index);
  }

  /// Moves every lane.
  std::string whole(const AccessText& access) {
    if (access.type == Type{access.memory.dtype}) {
      return access.move(fmt::format("{}[{}]", access.array, access.index), access.value);
    }
    if (!access.stride.empty()) {
      std::vector<std::string> lanes(access.type.lanes);
      for (int lane = 0; lane < length(lanes); ++lane) {
        const std::string place = access.lane(std::to_string(lane));
        lanes[lane] = access.is_store ? access.move(place, fmt::format("{}[{}]", access.value, lane)) : place;
      }
      if (access.is_store) return join(lanes, " ");
      return fmt::format("{} = ({}){{{}}};", access.value, c_.type(access.type), join(lanes, ", "));
    }
    const std::string_view stream = dialect_.spelling(fmt::format("stream.{}", access.type.bytes()));
    if (access.is_store && access.hints.streaming && access.hints.aligned && !stream.empty()) {
      streams_ = true;
      return fmt::format(fmt::runtime(stream), access.value, pointer(access));
    }
    return access.move("*" + pointer(access), access.value);
  }

  /// Moves the first `count` lanes, which are some but not all.
  std::string partial(const AccessText& access) {
    const int size = itemsize(access.type.dtype);
    const auto masked = [&](std::string_view unit) {
      return dialect_.spelling(fmt::format("{}_{}.{}", access.is_store ? "store" : "load", unit, access.type.bytes()));
    };
    std::string_view spelling = masked("bytes");
    if (spelling.empty() && size > 1) spelling = masked(size == 2 ? "halves" : "words");
    if (access.stride.empty() && !spelling.empty()) {
      return fmt::format(fmt::runtime(spelling), access.value, pointer(access),
                         fmt::format("({} * {})", access.count, size));
    }
    // Indexing a copy lets the vector itself stay in a register on the common path.
    const std::string loop = fmt::format("{} t = {}; for (int j = 0; j < {}; ++j) {}", c_.type(access.type),
                                         access.value, access.count, access.move(access.lane("j"), "t[j]"));
    return access.is_store ? loop : fmt::format("{} {} = t;", loop, access.value);
  }

  const Kernel& kernel_;
  const Dialect& dialect_;
  Expressions c_;
  std::string body_;
  std::size_t depth_ = 1;
  bool streams_ = false;
  bool cluster_has_met_ = false;
};

}  // namespace

std::string source(std::vector<Kernel> kernels, const std::optional<Target>& target) {
  for (int number = 1; number < length(kernels); ++number) kernels[number].name += fmt::format("_{}", number + 1);
  if (!target) return join(kernels, "\n", [](const Kernel& kernel) { return print(kernel); });
  const Dialect& dialect = dialect_of(target->language);
  const auto is_spelled = [&](const Kernel& owner, const Instruction& instruction) {
    return !spelling(dialect, owner, instruction).empty();
  };
  const passes::Abilities abilities{dialect.register_bytes, target->has_float64, is_spelled};
  return std::string(dialect.prelude) + join(kernels, "", [&](const Kernel& kernel) {
           return Emitter(passes::lower(kernel, abilities), dialect).run();
         });
}

}  // namespace isobit::emit

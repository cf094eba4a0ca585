#include "lang/call/call.h"

namespace isobit {
namespace {

using lang::Id;
using lang::Kind;

runtime::Device& common_device(const std::string& name, std::span<const detail::KernelArgument> arguments) {
  std::optional<Device> device;
  for (const detail::KernelArgument& argument : arguments) {
    const Array* array = ops::array_of(argument);
    if (array == nullptr) continue;
    if (!device) device = array->device();
    require<DeviceError>(array->device() == *device, "{}: the arrays are on {} and {}; move one with to_device", name,
                         device->name(), array->device().name());
  }
  return ops::device_or_default(device);
}

}  // namespace

ops::KernelCall::KernelCall(const Recording& recording, std::span<const detail::KernelArgument> arguments)
    : program(recording.program),
      device(common_device(program.name, arguments)),
      scope{recording, {program, recording.host_code.start()}} {
  lang::HostValues& host = scope.call.host;
  arrays.reserve(program.arrays.size());
  for (const lang::ArrayInfo& info : program.arrays) {
    if (info.argument >= 0) arrays.push_back(array_of(arguments[info.argument])->impl());
  }
  for (Id id = 0; id < program.size(); ++id) {
    const lang::Statement& statement = program[id];
    if (statement.kind == Kind::argument)
      host.set(id, encode_parts(program.name, std::get<Scalar>(arguments[statement.slot]), statement.dtype));
    if (statement.kind == Kind::size)
      host.set(id, {static_cast<uint64_t>(arrays[statement.slot].view.shape[statement.axis])});
  }
  std::vector<layout::View>& views = scope.call.views;
  views.reserve(program.arrays.size());
  for (const graph::Ref& array : arrays) views.push_back(array.view);
  recording.analyze(scope.call);
  for (const auto& [id, dtype] : program.must_fit) {
    const PartBits bits = host.get(id);
    const Scalar number = read_element(std::as_bytes(std::span(bits)).data(), program[id].dtype);
    check_default_holds(program.name, number, dtype);
    encode_parts(program.name, number, dtype);
  }

  for (const lang::ArrayInfo& info : std::span(program.arrays).subspan(arrays.size())) {
    layout::View& view = views[arrays.size()];
    check_shape(program.name, view.shape);
    check_dtype(program.name, info.dtype, device);
    view = arrays.emplace_back(graph::constant(view.shape, info.dtype, host.get(info.fill), device)).view;
  }
  checks = graph::checks_of(arrays);
}

ops::Machine ops::KernelCall::machine() const {
  return {device.target().family, device.only_interprets(), runtime::Tape::running_on(device) == nullptr};
}

graph::Ref ops::KernelCall::blank(const Shape& shape, DType dtype) const {
  return graph::stored(nullptr, 0, layout::element_count(shape), dtype, layout::View::row_major(shape), device);
}

graph::Ref ops::KernelCall::filled(int64_t size, DType dtype, uint64_t bits) const {
  return graph::constant({std::max<int64_t>(size, 1)}, dtype, {bits, bits}, device);
}

graph::Ref ops::KernelCall::cell(Id id) const {
  const auto found = cells.find(id);
  return found != cells.end() ? found->second : graph::constant({}, program[id].dtype, {}, device);
}

void ops::KernelCall::set_total(Id total, const graph::Ref& leaves) {
  const lang::Statement& statement = program[total];
  const uint64_t identity = identity_bits(statement);
  cells[total] = leaves.node != nullptr ? graph::reduce(*statement.reduction, {leaves}, statement.dtype, {1}, {})
                                        : graph::constant({}, statement.dtype, {identity, identity}, device);
}

}  // namespace isobit

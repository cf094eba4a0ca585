#include "lang/analyze/host.h"

#include "lang/numbers.h"
#include "math/number.h"

namespace isobit::lang {
namespace {

ir::Kernel build(const Program& program) {
  ir::Builder builder({"host"});
  const int memory = builder.declare({ir::Memory::Space::global, uint64});
  std::vector<math::Number> values(program.size());
  for (Id id = 0; id < program.size(); ++id) {
    const Statement& statement = program[id];
    if (!statement.is_host) continue;
    if (statement.kind != Kind::apply) {
      values[id] =
          from_parts(statement.dtype, [&](int part, DType dtype) { return builder.argument({2 * id + part}, dtype); });
      continue;
    }
    std::vector<math::Number> operands;
    operands.reserve(statement.operands.size());
    for (const Id operand : statement.operands) operands.push_back(values[operand]);
    values[id] = math::apply(*statement.op, operands, statement.dtype);
    int word = 2 * id;
    for (const ir::Value part : fields_of(values[id])) {
      builder.store({memory, builder.constant({int64}, word++)},
                    math::cast(part.dtype() == bool_ ? part : bits(part), uint64));
    }
  }
  return builder.finish();
}

}  // namespace

HostCode::HostCode(const Program& program) : literals_(program.size()), interpreter_(build(program)) {
  for (Id id = 0; id < program.size(); ++id) {
    if (program[id].kind == Kind::number)
      literals_.set(id, encode_parts("kernel", program[id].number, program[id].dtype));
  }
}

void HostCode::run(HostValues& values) const {
  interpreter_.run(std::array{std::as_writable_bytes(values.words())}, values.words(), 0, 1);
}

}  // namespace isobit::lang

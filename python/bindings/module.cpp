#include "bindings.h"
#include "bridge/runtime.h"

NB_MODULE(_core, module) {
  using namespace isobit::python;
  // Arrays in a user's globals may outlive the module, and that is no leak.
  nb::set_leak_warnings(false);
  module.def("_version", []() -> const char* { return ISOBIT_VERSION; });
  module.attr("_max_rank") = isobit::max_rank;
  module.def("_run_command", &isobit::bridge::run_command, "arguments"_a, nb::call_guard<ReleasedGil>());

  bind_dtypes(module);
  bind_errors(module);
  bind_interrupts();
  bind_runtime(module);
  bind_profile(module);
  bind_array(module);
  bind_creation(module);
  bind_functions(module);
  bind_reductions(module);
  bind_channel_norms(module);
  bind_products(module);
  bind_plain_linalg(module);
  bind_attention(module);
  bind_conv(module);
  bind_pooling(module);
  bind_fft(module);
  bind_orthogonal(module);
  bind_compile(module);
  bind_torch_programs(module);
  bind_files(module);
  bind_sharing(module);
  bind_dlpack(module);
  bind_sharded(module);
  bind_indexing(module);
  bind_triangular(module);
  bind_sorting(module);
  bind_spectral(module);
  bind_sequences(module);
  bind_random(module);
  bind_statistics(module);
  bind_methods(module);
  bind_public_function(module);
  bind_layouts(module);
  bind_language(module);
  bind_kernel(module);
}

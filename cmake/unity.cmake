# With ISOBIT_UNITY, a target's sources compile in a few batches, since most of a file's cost is its headers.
#
# A source joins the first batch that matches it, or else the rest. Each back end, and the CPU's and the GPU's kernels,
# give the same names to their own things, so they are kept apart. So are those that use the kernel language's Value
# and those that use the IR's.
function(isobit_unite target)
  if(NOT ISOBIT_UNITY)
    return()
  endif()
  set(batches
      "(driver/|emit/dialect_)metal[.]|lang/(record|small)/|lang/call/recording|conformance/"
      "(driver/|emit/dialect_)cuda[.]|fusion/(matmul/)?cpu|math/|mma/|block/"
      "(driver/|emit/dialect_)hip[.]|fusion/(matmul/)?gpu|graph/|runtime/"
      "(driver/|emit/dialect_)opencl[.]|fusion/|lang/(analyze|lower|program)|ops/([^a].*kernel|kernel)"
      "ops/attention/"
      "ops/|lang/call/|transforms/|distributed/|bridge/")
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    set(number 0)
    foreach(batch ${batches})
      if(name MATCHES "^src/(${batch})")
        break()
      endif()
      math(EXPR number "${number} + 1")
    endforeach()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${number})
  endforeach()
endfunction()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_core PRIVATE isobit)
# For the headers in src/bridge/. tools/check_includes.py keeps the bindings out of the others.
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(_core PRIVATE ISOBIT_VERSION="${PROJECT_VERSION}")
isobit_set_warnings(_core)
isobit_unite(_core)

set(write_stub ${PROJECT_SOURCE_DIR}/tools/write_stub.py)
add_custom_command(OUTPUT _core.pyi COMMAND ${Python_EXECUTABLE} ${write_stub} $<TARGET_FILE_DIR:_core> _core.pyi
                   DEPENDS _core ${write_stub})
add_custom_target(_core_stub ALL DEPENDS _core.pyi)

install(TARGETS _core LIBRARY DESTINATION isobit COMPONENT python)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION isobit COMPONENT python)

cmake_minimum_required(VERSION 3.22)
project(isobit VERSION 0.1.0 LANGUAGES CXX)

option(ISOBIT_BUILD_PYTHON "Build the Python module" OFF)
option(ISOBIT_BUILD_TESTS "Define the targets isobit_tests, isobit_mocks and isobit_examples" OFF)
option(ISOBIT_PRECOMPILE "Build faster with precompiled headers, which hide missing includes" OFF)
option(ISOBIT_WERROR "Treat warnings as errors" OFF)
# Those who build the tests go on to edit, and want one file rebuilt at a time.
set(builds_once ON)
if(ISOBIT_BUILD_TESTS)
  set(builds_once OFF)
endif()
option(ISOBIT_UNITY "Compile a folder at a time: faster from nothing, slower after an edit" ${builds_once})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)

function(isobit_set_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${ISOBIT_WERROR}>:-Werror>)
endfunction()

# What code inside the project sees, and users do not.
add_library(isobit_internals INTERFACE)
target_include_directories(isobit_internals INTERFACE src)
target_link_libraries(isobit_internals INTERFACE fmt::fmt-header-only)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(isobit ${sources})
add_library(isobit::isobit ALIAS isobit)
target_compile_features(isobit PUBLIC cxx_std_20)
target_include_directories(isobit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(isobit SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# These are headers alone, so an installed isobit does without them.
target_link_libraries(isobit PRIVATE $<BUILD_INTERFACE:isobit_internals> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_link_libraries(isobit PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# The interpreter defines the bits, so its own arithmetic must be exactly as written.
target_compile_options(isobit PRIVATE -ffp-contract=off -fno-fast-math -fno-math-errno -fno-semantic-interposition)
set_source_files_properties(src/verify/command.cpp PROPERTIES COMPILE_DEFINITIONS ISOBIT_VERSION="${PROJECT_VERSION}")
isobit_set_warnings(isobit)
isobit_unite(isobit)

if(PROJECT_IS_TOP_LEVEL)
  add_executable(isobit_command tools/main.cpp)
  target_link_libraries(isobit_command PRIVATE isobit)
  set_target_properties(isobit_command PROPERTIES OUTPUT_NAME isobit)
  include(cmake/install.cmake)
endif()

if(ISOBIT_PRECOMPILE)
  target_precompile_headers(isobit PRIVATE <algorithm> <complex> <filesystem> <functional> <map> <mutex> <variant>
                            <fmt/format.h> include/isobit/array.h)
endif()

if(ISOBIT_BUILD_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()

if(ISOBIT_BUILD_TESTS)
  add_subdirectory(tests/mocks EXCLUDE_FROM_ALL)
  add_subdirectory(tests/cpp EXCLUDE_FROM_ALL)
  add_subdirectory(examples EXCLUDE_FROM_ALL)
endif()

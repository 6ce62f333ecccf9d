# One static library and one test program for each layer. Sources are globbed, so a new file needs no edit here.

function(glob_sources output directory)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${directory}/*.cpp")
  set(${output} "${sources}" PARENT_SCOPE)
endfunction()

# Defines a target whose precompiled headers others reuse. They must be compiled at the same optimization level.
function(add_precompiled_headers name optimization)
  set(source "${PROJECT_BINARY_DIR}/${name}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "")
  add_library(${name} OBJECT "${source}")
  target_precompile_headers(${name} PRIVATE ${ARGN})
  optimize(${name} ${optimization})
endfunction()

function(optimize target level)
  target_compile_options(${target} PRIVATE "$<$<NOT:$<CONFIG:Debug>>:${level}>")
endfunction()

set(common_headers
  <algorithm> <array> <filesystem> <format> <functional> <map> <memory> <mutex> <numeric> <optional> <ranges> <span>
  <string> <unordered_map> <variant> <vector>)
add_precompiled_headers(standard_headers -O2 ${common_headers})
add_precompiled_headers(hot_headers -O3 ${common_headers})
if(BUILD_TESTING)
  find_package(GTest CONFIG REQUIRED)
  add_precompiled_headers(test_headers -O1 ${common_headers} <random> <gtest/gtest.h>)
endif()

function(add_layer_test layer)
  glob_sources(sources tests/cpp/${layer})
  if(NOT BUILD_TESTING OR NOT sources)
    return()
  endif()
  set(test test_${layer})
  add_executable(${test} ${sources})
  target_include_directories(${test} PRIVATE tests/cpp)
  target_link_libraries(${test} PRIVATE qfuse_${layer} GTest::gmock GTest::gtest_main)
  target_precompile_headers(${test} REUSE_FROM test_headers)
  optimize(${test} -O1)
  # GoogleTest needs the toolchain's own libstdc++.
  set_target_properties(${test} PROPERTIES INSTALL_RPATH "${QFUSE_PRIVATE_LIBRARY_DIR};${QFUSE_TOOLCHAIN}/lib")
  add_test(NAME ${layer} COMMAND ${test} --gtest_brief=1)
endfunction()

# add_layer(<name> <directory> [HOT] [USES <target>...]) defines qfuse_<name>, and test_<name> from tests/cpp/<name>.
# HOT marks a layer with inner loops, which is worth -O3.
function(add_layer name directory)
  cmake_parse_arguments(PARSE_ARGV 2 layer HOT "" USES)
  set(library qfuse_${name})
  glob_sources(sources ${directory})
  if(sources)
    add_library(${library} STATIC ${sources})
    target_link_libraries(${library} PUBLIC ${layer_USES})
    if(layer_HOT)
      optimize(${library} -O3)
      target_precompile_headers(${library} REUSE_FROM hot_headers)
    else()
      target_precompile_headers(${library} REUSE_FROM standard_headers)
    endif()
  else()
    add_library(${library} INTERFACE)
    target_link_libraries(${library} INTERFACE ${layer_USES})
  endif()
  add_layer_test(${name})
endfunction()

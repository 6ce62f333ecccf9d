cmake_minimum_required(VERSION 3.28)
list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}/cmake")
include(toolchain)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(qfuse VERSION ${version} LANGUAGES C CXX)

option(BUILD_TESTING "Build the C++ tests" ON)
enable_testing()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Every target states its own search path, so none of them picks up the toolchain's libraries by accident.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

add_compile_options(
  -pthread -Wall -Wextra
  # Designated initializers leave fields at their defaults on purpose.
  -Wno-missing-designated-field-initializers
  # For programs too, so that they can share the libraries' precompiled headers.
  -fPIC
  # A multiply and an add must round alike on every instruction set, with or without FMA.
  -ffp-contract=off
  # Keeps precompiled headers reproducible, for ccache.
  "SHELL:-Xclang -fno-pch-timestamp")
add_compile_definitions(QFUSE_VERSION="${PROJECT_VERSION}")
# The private libraries find libstdc++ only when they are loaded.
add_link_options(-pthread LINKER:--as-needed,--allow-shlib-undefined)
include_directories(src)

include(dependencies)
include(layers)

add_layer(base     src/base            HOT USES private::hwy)
add_layer(graph    src/graph           USES qfuse_base)
add_layer(ops      src/ops             USES qfuse_graph)
add_layer(onnx     src/formats/onnx    USES qfuse_ops onnx_schema)
add_layer(samples  src/formats/samples USES qfuse_ops private::exif private::jpeg private::miniz private::png)
add_layer(mxnet    src/formats/mxnet   USES qfuse_samples)
add_layer(passes   src/passes          USES qfuse_ops)
add_layer(kernels  src/kernels         HOT USES qfuse_base private::dnnl)
add_layer(runtime  src/runtime         USES qfuse_passes qfuse_kernels)
add_layer(quantize src/quantize        USES qfuse_runtime)
add_layer(api      src/api             USES qfuse_onnx qfuse_mxnet qfuse_samples qfuse_quantize)

include(interfaces)

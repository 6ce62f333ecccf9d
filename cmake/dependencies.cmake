# The libraries of environment.yml, as targets.

include(private_libraries)

# Header-only libraries (CLI11, nlohmann_json) need nothing more than this.
include_directories(SYSTEM "${QFUSE_TOOLCHAIN}/include")

add_cxx_runtime_bridge("${QFUSE_TOOLCHAIN}/lib/libdnnl.so" "${QFUSE_TOOLCHAIN}/lib/libhwy.so")
foreach(name dnnl exif hwy jpeg miniz png utf8_validity)
  import_private_library(${name})
endforeach()
target_compile_definitions(private::hwy INTERFACE HWY_SHARED_DEFINE)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED PATHS "${QFUSE_SITE_PACKAGES}/nanobind" NO_DEFAULT_PATH)

# upb parses a mapped file without copying its weights and, unlike C++ protobuf, has no process-wide registry that
# would clash with Python's onnx package.
set(schema_dir "${PROJECT_BINARY_DIR}/onnx_schema")
file(MAKE_DIRECTORY "${schema_dir}")
add_custom_command(
  OUTPUT "${schema_dir}/onnx-ml.upb.h" "${schema_dir}/onnx-ml.upb_minitable.h" "${schema_dir}/onnx-ml.upb_minitable.c"
  COMMAND "${CMAKE_COMMAND}" -E env "PATH=${QFUSE_TOOLCHAIN}/bin"
          protoc "--proto_path=${QFUSE_SITE_PACKAGES}/onnx" --upb_out=. --upb_minitable_out=. onnx-ml.proto
  WORKING_DIRECTORY "${schema_dir}"
  COMMENT "Generating the ONNX schema's accessors"
  VERBATIM)
add_library(onnx_schema STATIC "${schema_dir}/onnx-ml.upb_minitable.c")
target_include_directories(onnx_schema SYSTEM PUBLIC "${schema_dir}")
target_link_libraries(onnx_schema PUBLIC "${QFUSE_TOOLCHAIN}/lib/libupb.a" private::utf8_validity)

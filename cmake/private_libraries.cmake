# We link against private copies of the shared libraries that we need. They live inside the Python package, in the
# build tree as in the wheel, under names of their own, so they never meet another package's copy in one process.

set(QFUSE_PRIVATE_LIBRARY_DIR "${PROJECT_BINARY_DIR}/python/qfuse/lib")
file(MAKE_DIRECTORY "${QFUSE_PRIVATE_LIBRARY_DIR}")

function(patchelf output)
  execute_process(
    COMMAND "${QFUSE_TOOLCHAIN}/bin/patchelf" ${ARGN}
    OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" lines "${text}")
  set(${output} "${lines}" PARENT_SCOPE)
endfunction()

# A second shared libstdc++ crashes beside NumPy or ONNX Runtime, so the copies use the process's own. That one may
# predate GCC 14; they reach it through a bridge that adds the one symbol it then lacks. The loader checks a library's
# symbol versions against its direct dependency, so the bridge declares every version that the given ones ask for.
function(add_cxx_runtime_bridge)
  execute_process(
    COMMAND "${QFUSE_TOOL_PREFIX}readelf" --version-info ${ARGN}
    OUTPUT_VARIABLE version_info
    COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "(GLIBCXX|CXXABI)_[0-9.]+" versions "${version_info}")
  list(REMOVE_DUPLICATES versions)
  list(REMOVE_ITEM versions CXXABI_1.3.15)
  list(JOIN versions " {};\n" older_versions)
  set(script "${PROJECT_BINARY_DIR}/cxx_runtime_bridge.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "@older_versions@ {};\nCXXABI_1.3.15 { __cxa_call_terminate; };\n" @ONLY)

  add_library(qfuse_cxx_runtime SHARED "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cxx_runtime_bridge.cpp")
  target_link_options(qfuse_cxx_runtime PRIVATE "LINKER:--version-script=${script}")
  set_target_properties(qfuse_cxx_runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${QFUSE_PRIVATE_LIBRARY_DIR}")
endfunction()

# Copies `library` and those that it needs, and sets `output` to the copy's file name.
function(make_private_copy output library)
  patchelf(soname --print-soname "${library}")
  string(REGEX REPLACE "^lib" "libqfuse_" name "${soname}")
  set(${output} "${name}" PARENT_SCOPE)
  if(EXISTS "${QFUSE_PRIVATE_LIBRARY_DIR}/${name}")
    return()
  endif()

  # Patched under another name, so that an interrupted run leaves nothing that looks finished.
  set(draft "${PROJECT_BINARY_DIR}/${name}.draft")
  file(COPY_FILE "${library}" "${draft}")
  patchelf(dependencies --print-needed "${library}")
  list(FILTER dependencies EXCLUDE REGEX "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s)\\.so)")
  foreach(dependency IN LISTS dependencies)
    if(dependency MATCHES "^libstdc")
      set(replacement libqfuse_cxx_runtime.so)
    else()
      make_private_copy(replacement "${QFUSE_TOOLCHAIN}/lib/${dependency}")
    endif()
    patchelf(ignored --replace-needed "${dependency}" "${replacement}" "${draft}")
  endforeach()
  patchelf(ignored --set-soname "${name}" "${draft}")
  patchelf(ignored --force-rpath --set-rpath "$ORIGIN" "${draft}")
  file(RENAME "${draft}" "${QFUSE_PRIVATE_LIBRARY_DIR}/${name}")
endfunction()

# Defines the target private::<name> for the toolchain's lib<name>.so.
function(import_private_library name)
  make_private_copy(file "${QFUSE_TOOLCHAIN}/lib/lib${name}.so")
  add_library(private::${name} SHARED IMPORTED)
  set_target_properties(private::${name} PROPERTIES
    IMPORTED_LOCATION "${QFUSE_PRIVATE_LIBRARY_DIR}/${file}"
    IMPORTED_SONAME "${file}")
  add_dependencies(private::${name} qfuse_cxx_runtime)
endfunction()

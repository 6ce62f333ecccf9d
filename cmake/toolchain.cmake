# Selects the compiler and libraries of environment.yml, installing them first if needed. Included before project().

if(NOT Python_EXECUTABLE)
  find_program(Python_EXECUTABLE python3 REQUIRED)
endif()
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/provision.py"
  OUTPUT_VARIABLE QFUSE_TOOLCHAIN OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)

set(QFUSE_TOOL_PREFIX "${QFUSE_TOOLCHAIN}/bin/x86_64-conda-linux-gnu-")
set(CMAKE_C_COMPILER "${QFUSE_TOOL_PREFIX}clang")
set(CMAKE_CXX_COMPILER "${QFUSE_TOOL_PREFIX}clang++")
list(PREPEND CMAKE_PREFIX_PATH "${QFUSE_TOOLCHAIN}")

# Without this sloppiness, ccache declines every file that uses a precompiled header.
set(CMAKE_CXX_COMPILER_LAUNCHER "${QFUSE_TOOLCHAIN}/bin/ccache" "sloppiness=pch_defines,time_macros")

execute_process(
  COMMAND "${QFUSE_TOOLCHAIN}/bin/python" -c
          "import sysconfig; print(sysconfig.get_path('purelib'), sysconfig.get_path('include'), sep=';', end='')"
  OUTPUT_VARIABLE python_paths
  COMMAND_ERROR_IS_FATAL ANY)
list(GET python_paths 0 QFUSE_SITE_PACKAGES)
# The user's Python may have been installed without its headers.
list(GET python_paths 1 Python_INCLUDE_DIR)

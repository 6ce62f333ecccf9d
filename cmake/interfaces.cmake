# The command and the Python package. Each carries its own hidden libstdc++, so it runs on systems with an older one
# and beside any other extension module.

glob_sources(command_sources cli)
if(command_sources)
  add_executable(qfuse ${command_sources})
  target_link_libraries(qfuse PRIVATE qfuse_api)
  target_link_options(qfuse PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
  target_precompile_headers(qfuse REUSE_FROM standard_headers)
  if(SKBUILD)
    # From pip's folder for commands to the package: in a venv or --user, on Fedora, on Debian, and with --target.
    set(python "python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
    set(search_path lib/${python}/site-packages lib64/${python}/site-packages lib/${python}/dist-packages .)
    list(TRANSFORM search_path REPLACE ".+" "$ORIGIN/../\\0/qfuse/lib")
    install(TARGETS qfuse DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  else()
    set(search_path "$ORIGIN/python/qfuse/lib")
  endif()
  set_target_properties(qfuse PROPERTIES INSTALL_RPATH "${search_path}")
endif()

set(package_dir "${PROJECT_BINARY_DIR}/python/qfuse")
glob_sources(binding_sources python/bindings)
if(binding_sources)
  nanobind_add_module(_core NB_STATIC NB_DOMAIN qfuse NB_SUPPRESS_WARNINGS ${binding_sources})
  target_include_directories(_core SYSTEM PRIVATE "${QFUSE_SITE_PACKAGES}/numpy/_core/include")
  target_link_libraries(_core PRIVATE qfuse_api)
  target_link_options(_core PRIVATE
    -static-libstdc++ "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/python_exports.map")
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package_dir}" INSTALL_RPATH "$ORIGIN/lib")
  if(SKBUILD)
    install(TARGETS _core DESTINATION qfuse)
    install(DIRECTORY "${QFUSE_PRIVATE_LIBRARY_DIR}" DESTINATION qfuse USE_SOURCE_PERMISSIONS)
  endif()
endif()

# Links, not copies, so that an edit to the Python source needs no build.
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/python/qfuse"
  python/qfuse/*.py python/qfuse/*.pyi python/qfuse/py.typed)
foreach(file IN LISTS package_files)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python/qfuse/${file}" "${package_dir}/${file}" SYMBOLIC)
endforeach()

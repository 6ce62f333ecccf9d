# Everything that builds qfuse. cmake/provision.py installs it into a cache, so no conda is needed.
channels: [conda-forge]
dependencies:
  - clangxx_linux-64 21.*
  - sysroot_linux-64 2.28.*
  - cmake
  - ninja
  - ccache
  - patchelf
  - onednn 3.13.* threadpool*
  - libhwy 1.4.*
  # For upb, whose generated code must come from the same release as its runtime.
  - libprotobuf 6.33.5.*
  # For the schema only.
  - onnx 1.21.*
  - nlohmann_json 3.*
  - cli11 2.*
  - libjpeg-turbo 3.*
  - libpng 1.6.*
  - libexif 0.6.*
  - miniz 3.*
  - gtest 1.*
  - nanobind 2.*
  # For its headers only.
  - numpy 2.*
  - clang-format 21.*
  - clang-tools 21.*

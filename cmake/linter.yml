# Only for `make lint`. From release 22, clang-tidy's checks leave out system headers, which were most of their work.
channels: [conda-forge]
dependencies:
  - clang-tools 22.*
  # For its own headers, and to precompile ours.
  - clang-22

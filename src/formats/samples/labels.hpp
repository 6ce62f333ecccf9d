#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "formats/samples/sample_files.hpp"

namespace qfuse {

/// Reads a file whose line i names class i.
std::vector<std::string> read_class_names(const std::filesystem::path& path);

/// The class of each file, by number or by name, from a list with a file and its class on each line. Tabs, commas or
/// spaces separate them; a header line and further columns are ignored. Refuses a file that the list lacks.
std::vector<std::string> labels_from_list(const std::filesystem::path& list, std::span<const SampleFile> files);

/// The name of the subfolder that each file is in, or nothing unless all of them are in one.
std::vector<std::string> labels_from_folders(std::span<const SampleFile> files);

/// Turns labels into indices below `class_count`. With `class_names`, a label is one of them or its first word.
/// Without, numbers mean themselves, and names count in sorted order if there are as many as the model has classes.
std::vector<int64_t> class_indices(std::span<const std::string> labels, int64_t class_count,
                                   std::span<const std::string> class_names);

}  // namespace qfuse

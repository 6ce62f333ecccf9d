#include "formats/samples/sample_reader.hpp"

#include <numeric>

#include "formats/samples/npz.hpp"
#include "samples/temporary_folder.hpp"

namespace qfuse {
namespace {

using testing::ElementsAre;

Tensor counting(Shape shape, float first = 0) {
  Tensor tensor(DType::f32, std::move(shape));
  std::iota(tensor.elements<float>().begin(), tensor.elements<float>().end(), first);
  return tensor;
}

class Samples : public InTemporaryFolder {
 protected:
  SampleReader open(Dims shape, int64_t batch_bytes = 0) const {
    return {{{folder}}, {{"x", {DType::f32, std::move(shape)}}}, {.batch_bytes = batch_bytes}};
  }

  static std::vector<int64_t> batch_sizes(SampleReader reader) {
    std::vector<int64_t> sizes;
    while (const std::optional<Batch> batch = reader.next()) sizes.push_back(batch->inputs[0].shape()[0]);
    return sizes;
  }

  const Dim any = Dim(Symbol{0, 0, "batch"});
};

TEST_F(Samples, AFreeBatchIsOneSampleUnlessMoreAreAllowed) {
  create("a.npy", write_npy(counting({5, 2})));
  create("b.npy", write_npy(counting({0, 2})));
  create("c.npy", write_npy(counting({2})));
  EXPECT_EQ(open({any, 2}).batch_count(), 6);
  EXPECT_THAT(batch_sizes(open({any, 2})), ElementsAre(1, 1, 1, 1, 1, 1));
  EXPECT_THAT(batch_sizes(open({any, 2}, 3 * 2 * sizeof(float))), ElementsAre(3, 2, 1));
}

TEST_F(Samples, AFixedBatchIsGatheredAcrossFilesAndFilledUp) {
  create("a.npy", write_npy(counting({2}, 0)));
  create("b.npz", write_npz({{"x", counting({3, 2}, 2)}}));
  SampleReader reader = open({3, 2});
  EXPECT_EQ(reader.batch_count(), 2);
  EXPECT_THAT(reader.next()->inputs[0].to_vector<float>(), ElementsAre(0, 1, 2, 3, 4, 5));
  const Batch last = *reader.next();
  EXPECT_THAT(last.inputs[0].to_vector<float>(), ElementsAre(6, 7, 6, 7, 6, 7));
  EXPECT_EQ(last.filler, 2);
  EXPECT_THAT(reader.describe(last.sources.at(0)), testing::EndsWith("b.npz[2]"));
  EXPECT_FALSE(reader.next());
}

TEST_F(Samples, AVectorIsNotABatch) {
  create("a.npy", write_npy(counting({4})));
  create("b.npy", write_npy(counting({2, 3})));
  EXPECT_THAT(batch_sizes(open({any})), ElementsAre(4, 3, 3));
}

TEST_F(Samples, ALinkBackUpIsNotFollowed) {
  create("sub/a.npy", write_npy(counting({2})));
  std::filesystem::create_directory_symlink(folder, folder / "sub/up");
  EXPECT_EQ(open({1, 2}).sample_count(), 1);
}

TEST(NpyReader, ReadsOnlyWhatIsAskedFor) {
  const std::string file = write_npy(counting({1000, 4}));
  size_t position = 0;
  NpyReader reader({std::ssize(file), [&](std::span<std::byte> bytes) {
                      position += file.copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), position);
                    }});
  EXPECT_THAT(reader.read({4}).to_vector<float>(), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(file.size() - position, sizeof(float) * 999 * 4);
}

TEST_F(Samples, EveryTruncationIsAnError) {
  const Tensor array = counting({3, 2});
  for (const auto& [name, file] : {std::pair{"a.npy", write_npy(array)}, {"a.npz", write_npz({{"x", array}})}}) {
    for (size_t size = 0; size < file.size(); ++size) {
      create(name, file.substr(0, size));
      EXPECT_THAT([&] { open({any, 2}); }, refuses(name)) << size;
    }
    std::filesystem::remove(folder / name);
  }
}

}  // namespace
}  // namespace qfuse

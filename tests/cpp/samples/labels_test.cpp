#include "formats/samples/labels.hpp"

#include "samples/temporary_folder.hpp"

namespace qfuse {
namespace {

using Names = std::vector<std::string>;
using testing::ElementsAre;

class Labels : public InTemporaryFolder {
 protected:
  std::vector<SampleFile> photos(const Names& names) const {
    for (const std::string& name : names) create("photos/" + name);
    return list_sample_files(std::array{folder / "photos"});
  }
};

TEST_F(Labels, ListsMayBeWrittenInAnyUsualWay) {
  const std::vector<SampleFile> files = photos({"a b.jpg", "sub/c.png"});
  for (const char* list : {"file\tclass\tsource\na b.jpg\t3\tx, y\nsub/c.png\t7\tz\n",
                           "\xEF\xBB\xBF"
                           "a b.jpg 3\r\n\r\nc.png 7\r\n",
                           "\"photos/sub/c.png\",\"7\"\n./a b.jpg, 3"})
    EXPECT_THAT(labels_from_list(create("list", list), files), ElementsAre("3", "7")) << list;
}

TEST_F(Labels, ListsMustBeCompleteAndConsistent) {
  const std::vector<SampleFile> files = photos({"a.jpg", "b.jpg"});
  const auto read = [&](std::string_view list) { return [&, list] { labels_from_list(create("list", list), files); }; };
  EXPECT_THAT(read("a.jpg 1"), refuses("no line for b.jpg"));
  EXPECT_THAT(read("a.jpg 1\nb.jpg 2\na.jpg 3"), refuses("line 3: a.jpg has the classes 1 and 3"));
  EXPECT_THAT(read("tench"), refuses("line 1: expected a file name and a class"));
  EXPECT_THAT(read(std::string_view("\xFF\xFE"
                                    "a\0",
                                    4)),
              refuses("not UTF-8"));
}

TEST_F(Labels, FoldersAreClassesOnlyIfEveryFileIsInOne) {
  EXPECT_THAT(labels_from_folders(photos({"dog/a.jpg", "cat/more/b.jpg"})), ElementsAre("cat", "dog"));
  EXPECT_THAT(labels_from_folders(photos({"loose.jpg"})), ElementsAre());
}

TEST_F(Labels, ClassNamesKeepTheirLineNumbers) {
  EXPECT_THAT(read_class_names(create("names", "\xEF\xBB\xBFone\r\n\r\nthree, 3\r\n\r\n")),
              ElementsAre("one", "", "three, 3"));
}

TEST(ClassIndices, FollowNumbersNamesOrSortedOrder) {
  EXPECT_THAT(class_indices(Names{"10", "02"}, 11, {}), ElementsAre(10, 2));
  EXPECT_THAT(class_indices(Names{"dog", "cat", "dog"}, 2, {}), ElementsAre(1, 0, 1));
  EXPECT_THAT(class_indices(Names{"n02", "tiger", "tiger cat"}, 3, Names{"tiger cat", "n02 shark", "tiger"}),
              ElementsAre(1, 2, 0));
}

TEST(ClassIndices, AreNeverGuessed) {
  EXPECT_THAT([] { class_indices(Names{"dog", "cat"}, 1000, {}); }, refuses("pass --classes"));
  EXPECT_THAT([] { class_indices(Names{"3"}, 3, {}); }, refuses("no class 3"));
  EXPECT_THAT([] { class_indices(Names{"sea"}, 2, Names{"sea lion", "sea slug"}); }, refuses("exactly one"));
}

}  // namespace
}  // namespace qfuse

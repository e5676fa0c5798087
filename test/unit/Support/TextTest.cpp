#include "qat/Support/Text.h"
#include "qat/Support/Diagnostics.h"

#include <gmock/gmock.h>

using namespace mlir::qat;
using namespace std::string_literals;
using testing::HasSubstr;

static std::string decode(const std::string &bytes) {
  auto text = decodeText(llvm::MemoryBuffer::getMemBufferCopy(bytes, "file"));
  return text ? (*text)->getBuffer().str() : toString(text.takeError());
}

TEST(Text, TheMarkChoosesTheEncoding) {
  // U+0061 and U+1F600.
  std::string text = "a\xf0\x9f\x98\x80";
  EXPECT_EQ(decode(text), text);
  EXPECT_EQ(decode("\xef\xbb\xbf" + text), text);
  EXPECT_EQ(decode("\xff\xfe\x61\0\x3d\xd8\0\xde"s), text);
  EXPECT_EQ(decode("\xfe\xff\0\x61\xd8\x3d\xde\0"s), text);
  EXPECT_EQ(decode("\xff\xfe\0\0\x61\0\0\0\0\xf6\x01\0"s), text);
  EXPECT_EQ(decode("\0\0\xfe\xff\0\0\0\x61\0\x01\xf6\0"s), text);
}

TEST(Text, NothingIsGuessedWithoutAMark) {
  std::string wide = "n\0o\0d\0e\0 \0{\0 \0}\0"s;
  EXPECT_EQ(decode(wide), wide);
}

TEST(Text, BrokenUnitsAreRefused) {
  EXPECT_THAT(decode("\xff\xfe\x61"), HasSubstr("file: "));
  EXPECT_THAT(decode("\xff\xfe\x3d\xd8"), HasSubstr("UTF-16"));
}

static unsigned measure(llvm::StringRef text) {
  unsigned limit = 0;
  while (errorToBool(checkNesting(text, limit)))
    ++limit;
  return limit;
}

TEST(Nesting, CountsEveryBracket) {
  EXPECT_EQ(measure("[] {} ()"), 1U);
  EXPECT_EQ(measure("{a = [tuple<(i1) -> tuple<i1>>]}"), 4U);
  EXPECT_EQ(measure("set<(d0) : (d0 >= 0, d0 <= 1)> [[[]]]"), 3U);
}

TEST(Nesting, SkipsStringsAndComments) {
  EXPECT_EQ(measure(R"(["[[", "\"[["] // [[[)"), 1U);
  EXPECT_EQ(measure(R"(["]]\\", [[]]])"), 3U);
}

TEST(Nesting, LooksThroughAliases) {
  EXPECT_EQ(measure("#a = [[1]]\n#b = [#a]\n!c = i1\n{x = #b, y = !c}"), 4U);
}

TEST(Nesting, JsonHasAHundredLevels) {
  auto parse = [](size_t depth) {
    std::string text = "\n" + std::string(depth, '[') + std::string(depth, ']');
    return toString(parseJson(text).takeError());
  };
  EXPECT_EQ(parse(100), "");
  EXPECT_EQ(parse(101), "line 2 nests deeper than the limit of 100 levels");
}

TEST(Diagnostics, OnlyPrintableTextIsDisplayed) {
  EXPECT_EQ(escapeForDisplay("a\n\x1b\xc3\xa9\xe9 \xc2\x9b"),
            "a\\x0a\\x1b\xc3\xa9\\xe9 \\xc2\\x9b");
}

TEST(Diagnostics, OnlyACloseNameIsSuggested) {
  std::vector<std::string> names = {"net/logits", "images"};
  EXPECT_EQ(suggest("imgaes", names), "; did you mean 'images'?");
  EXPECT_EQ(suggest("logits", names), "; did you mean 'net/logits'?");
  EXPECT_EQ(suggest("labels", names), "");
}

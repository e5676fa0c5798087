#include "qat/Support/Files.h"
#include "qat/Support/Signals.h"

#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace mlir::qat;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {
/// Each test works in an empty folder.
class Files : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_TRUE(mkdtemp(folder.data()));
    std::filesystem::current_path(folder);
  }
  void TearDown() override {
    std::filesystem::current_path(home);
    std::filesystem::remove_all(folder);
  }

  static void put(const char *path, const char *text) {
    std::ofstream(path) << text;
  }
  static std::string get(const char *path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
  }
  static std::set<std::string> list() {
    std::set<std::string> names;
    for (const auto &entry : std::filesystem::directory_iterator("."))
      names.insert(entry.path().filename());
    return names;
  }
  static std::string tryOpen(OutputFiles &files, llvm::StringRef path,
                             FileKind kind = FileKind::Other) {
    return toString(files.open(path, kind).takeError());
  }

  std::filesystem::path home = std::filesystem::current_path();
  std::string folder = testing::TempDir() + "qat-XXXXXX";
};
} // namespace

TEST_F(Files, NothingAppearsWithoutACommit) {
  put("old", "before");
  {
    OutputFiles files;
    cantFail(files.add("old", std::string(1 << 20, 'x')));
    cantFail(files.add("new", "x"));
  }
  EXPECT_THAT(list(), ElementsAre("old"));
  EXPECT_EQ(get("old"), "before");
}

TEST_F(Files, ACommitLeavesOnlyTheOutputs) {
  put("a", "before");
  OutputFiles files;
  cantFail(files.add("a", "1"));
  cantFail(files.add("b", ""));
  EXPECT_EQ(toString(files.commit()), "");
  EXPECT_THAT(list(), ElementsAre("a", "b"));
  EXPECT_EQ(get("a"), "1");
}

TEST_F(Files, AFailedRenameTakesBackTheOthers) {
  put("a", "before");
  {
    OutputFiles files;
    for (const char *name : {"a", "b", "c"})
      cantFail(files.add(name, "after"));
    std::filesystem::create_directory("c");
    EXPECT_THAT(toString(files.commit()), HasSubstr("c: cannot write"));
  }
  EXPECT_THAT(list(), ElementsAre("a", "c"));
  EXPECT_EQ(get("a"), "before");
}

TEST_F(Files, AFailedStreamKeepsTheFilesBack) {
  {
    OutputFiles files;
    cantFail(files.add("a", "1"));
    cantFail(files.add("/dev/full", "2"));
    EXPECT_THAT(toString(files.commit()), HasSubstr("No space left"));
  }
  EXPECT_THAT(list(), ElementsAre());
}

TEST_F(Files, TwoSpellingsAreOneOutput) {
  std::filesystem::create_directory("sub");
  std::filesystem::create_directory_symlink(".", "here");
  std::filesystem::create_symlink("../out", "sub/link");
  for (bool exists : {false, true}) {
    if (exists)
      put("out", "");
    OutputFiles files;
    EXPECT_EQ(tryOpen(files, "out"), "");
    for (const char *path : {"./out", "sub/../out", "here/out", "sub/link"})
      EXPECT_THAT(tryOpen(files, path), HasSubstr("two outputs")) << path;
  }
}

TEST_F(Files, OnlyTheNullDeviceTakesTwoOutputs) {
  OutputFiles files;
  EXPECT_EQ(tryOpen(files, "/dev/null"), "");
  EXPECT_EQ(tryOpen(files, "/dev/null"), "");
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  EXPECT_EQ(tryOpen(files, "pipe"), "");
  EXPECT_THAT(tryOpen(files, "./pipe"), HasSubstr("two outputs"));
}

TEST_F(Files, AnInputIsReplacedOnlyByItsKind) {
  put("in", "data");
  std::filesystem::create_symlink("in", "soft");
  std::filesystem::create_hard_link("in", "hard");
  InputGuard guard;
  cantFail(readFile("in"));
  OutputFiles files;
  for (const char *path : {"in", "./in", "soft", "hard"})
    EXPECT_THAT(tryOpen(files, path, FileKind::Model),
                HasSubstr("destroy the input in"));
  InputGuard::note("in", FileKind::Model);
  EXPECT_THAT(tryOpen(files, "in", FileKind::Array), HasSubstr("destroy"));
  EXPECT_EQ(tryOpen(files, "in", FileKind::Model), "");
}

TEST_F(Files, AnInputThatIsReadLateIsGuardedToo) {
  put("in", "data");
  InputGuard guard;
  OutputFiles files;
  cantFail(files.add("in", "other"));
  cantFail(readFile("in"));
  EXPECT_THAT(toString(files.commit()), HasSubstr("destroy"));
  EXPECT_EQ(get("in"), "data");
}

TEST_F(Files, LinksSurvive) {
  std::filesystem::create_symlink("target", "dangling");
  cantFail(writeFile("dangling", "1"));
  EXPECT_TRUE(std::filesystem::is_symlink("dangling"));
  std::filesystem::create_hard_link("target", "backup");
  cantFail(writeFile("dangling", "2"));
  EXPECT_EQ(get("target"), "2");
  EXPECT_EQ(get("backup"), "1");
  std::filesystem::create_symlink("loop", "loop");
  EXPECT_THAT(toString(writeFile("loop", "")), HasSubstr("symbolic links"));
}

TEST_F(Files, PermissionsSurvive) {
  put("out", "");
  for (unsigned mode : {0600, 0666, 0750}) {
    chmod("out", mode);
    cantFail(writeFile("out", "new"));
    EXPECT_EQ(unsigned(std::filesystem::status("out").permissions()), mode);
  }
}

TEST_F(Files, ADescriptorIsAppendedTo) {
  put("log", "first ");
  int descriptor = open("log", O_WRONLY | O_APPEND);
  cantFail(writeFile("/dev/fd/" + std::to_string(descriptor), "second"));
  close(descriptor);
  EXPECT_EQ(get("log"), "first second");
}

TEST_F(Files, AnUnnamedOutputSparesOthersFiles) {
  auto isOwn = [](llvm::StringRef bytes) { return bytes == "ours"; };
  put("a", "ours");
  put("b", "theirs");
  OutputFiles files;
  EXPECT_EQ(toString(files.openUnnamed("a", isOwn).takeError()), "");
  EXPECT_THAT(toString(files.openUnnamed("b", isOwn).takeError()),
              HasSubstr("qat did not write"));
  EXPECT_EQ(toString(files.openUnnamed("c", isOwn).takeError()), "");
}

TEST_F(Files, ASignalRemovesDrafts) {
  for (int number : {SIGTERM, SIGPIPE, SIGALRM}) {
    auto interrupt = [&] {
      std::signal(number, SIG_DFL);
      handleEndingSignals();
      OutputFiles files;
      cantFail(files.add("out", std::string(1 << 20, 'x')));
      if (list().size() == 1)
        std::raise(number);
    };
    EXPECT_EXIT(interrupt(), testing::KilledBySignal(number), "");
    EXPECT_THAT(list(), ElementsAre());
  }
}

TEST_F(Files, ASignalWaitsForADeferral) {
  auto interrupt = [] {
    handleEndingSignals();
    {
      SignalDeferral deferral;
      std::raise(SIGTERM);
      put("during", "");
    }
    put("after", "");
  };
  EXPECT_EXIT(interrupt(), testing::KilledBySignal(SIGTERM), "");
  EXPECT_THAT(list(), ElementsAre("during"));
}

TEST_F(Files, AnIgnoredSignalStaysIgnored) {
  auto hangUp = [] {
    std::signal(SIGHUP, SIG_IGN);
    handleEndingSignals();
    OutputFiles files;
    cantFail(files.add("out", std::string(1 << 20, 'x')));
    std::raise(SIGHUP);
    std::_Exit(errorToBool(files.commit()));
  };
  EXPECT_EXIT(hangUp(), testing::ExitedWithCode(0), "");
  EXPECT_THAT(list(), ElementsAre("out"));
}

TEST_F(Files, TheLimitOnFileSizesIsAnError) {
  auto overrun = [] {
    handleEndingSignals();
    rlimit limit = {1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    llvm::errs() << toString(writeFile("out", std::string(2000, 'x')));
    std::_Exit(1);
  };
  EXPECT_EXIT(overrun(), testing::ExitedWithCode(1), "File too large");
  EXPECT_THAT(list(), ElementsAre());
}

// Writing files without destroying any.

#include "qat/Support/Diagnostics.h"
#include "qat/Support/Files.h"
#include "qat/Support/Signals.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <filesystem>
#include <random>

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::qat;
namespace fs = llvm::sys::fs;

static llvm::Error makeWriteError(StringRef path, const Twine &cause) {
  return makeFileError(path, "cannot write: " + cause);
}

//===----------------------------------------------------------------------===//
// Where a path leads
//===----------------------------------------------------------------------===//

namespace {
struct Destination {
  static llvm::ErrorOr<Destination> find(StringRef name);

  /// Whether it is written where it is, instead of being replaced.
  bool isStream() const {
    return descriptor >= 0 || (fs::exists(status) && !is_regular_file(status));
  }
  /// Any number of outputs may be thrown away.
  bool isDiscarded() const {
    fs::file_status null;
    return fs::exists(status) && !fs::status("/dev/null", null) &&
           fs::equivalent(status, null);
  }
  bool isSameAs(const Destination &other) const {
    return fs::exists(status) && fs::exists(other.status)
               ? fs::equivalent(status, other.status)
               : path == other.path;
  }

  /// Absolute, and without links.
  std::string path;
  /// Of this process, for such names as `-`, /dev/stdout and /dev/fd/3.
  int descriptor = -1;
  fs::file_status status;
};
} // namespace

static llvm::ErrorOr<Destination> findDescriptor(int descriptor) {
  Destination result = {.descriptor = descriptor};
  if (std::error_code error = fs::status(descriptor, result.status))
    return error;
  return result;
}

/// Follows links one by one, since the last may dangle, and since the link of a
/// descriptor leads to a file that must be appended to and not replaced.
llvm::ErrorOr<Destination> Destination::find(StringRef name) {
  constexpr int kMostLinks = 40;
  if (name == "-")
    return findDescriptor(STDOUT_FILENO);
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(name.str(), error);
  for (int links = 0; links <= kMostLinks && !error; ++links) {
    std::filesystem::path folder = canonical(path.parent_path(), error);
    if (error)
      return error;
    if (int descriptor = 0;
        llvm::to_integer(path.filename().string(), descriptor, /*Base=*/10) &&
        fs::equivalent(folder.string(), "/proc/self/fd"))
      return findDescriptor(descriptor);
    path = folder / path.filename();
    Destination result = {path.string()};
    error = fs::status(result.path, result.status, /*follow=*/false);
    if (error == std::errc::no_such_file_or_directory ||
        (!error && !fs::is_symlink_file(result.status)))
      return result;
    if (!error)
      path = folder / read_symlink(path, error);
  }
  return error ? error
               : std::make_error_code(std::errc::too_many_symbolic_link_levels);
}

bool qat::isStream(StringRef path) {
  llvm::ErrorOr<Destination> place = Destination::find(path);
  return place && place->isStream();
}

bool qat::isStandardOutput(StringRef path) {
  llvm::ErrorOr<Destination> place = Destination::find(path),
                             standard = Destination::find("-");
  return place && standard &&
         (place->descriptor == STDOUT_FILENO ||
          (place->isSameAs(*standard) && !place->isDiscarded()));
}

//===----------------------------------------------------------------------===//
// One output
//===----------------------------------------------------------------------===//

static std::string makeNameBeside(StringRef path) {
  std::random_device random;
  return (llvm::sys::path::parent_path(path) + "/.qat-" +
          llvm::utohexstr(llvm::Make_64(random(), random())) + ".tmp")
      .str();
}

/// Lets no more people at the file of `descriptor` than at the one it replaces.
static void copyPermissions(const Destination &old, int descriptor) {
  unsigned mode = old.status.permissions() & fs::all_all;
  // Only root may give a file away, and only a member may choose a group.
  std::ignore = fchown(descriptor, old.status.getUser(), -1);
  if (fchown(descriptor, -1, old.status.getGroup()))
    mode &= ~unsigned(fs::group_all) | (mode & fs::others_all) << 3;
  constexpr const char *kAccessList = "system.posix_acl_access";
  std::vector<char> list(XATTR_SIZE_MAX);
  ssize_t size =
      getxattr(old.path.c_str(), kAccessList, list.data(), list.size());
  if (size > 0)
    fsetxattr(descriptor, kAccessList, list.data(), size, 0);
  else
    fremovexattr(descriptor, kAccessList);
  fchmod(descriptor, mode);
}

/// A file is written as a draft beside its place, and then renamed.
class OutputFiles::Output : public raw_ostream {
public:
  Output(StringRef name, FileKind kind, Destination place, Streams streams)
      : name(name), kind(kind), place(std::move(place)),
        isHeld(this->place.isStream() && streams == Streams::OnCommit) {
    SetBufferSize(1 << 16);
  }
  ~Output() override;

  llvm::Error checkInputs() const;
  /// Gets all bytes into the draft or the stream.
  llvm::Error finish();
  /// With `keepOld`, `undo` can bring back the file that was there.
  llvm::Error install(bool keepOld);
  void undo();
  void dropOld();

  const std::string name;
  const FileKind kind;
  const Destination place;
  bool isExecutable = false;

private:
  void write_impl(const char *bytes, size_t size) override;
  uint64_t current_pos() const override { return position; }
  /// The draft or the stream, opened on first use; null if that fails.
  llvm::raw_fd_ostream *getSink();
  int createDraft();

  bool isHeld;
  std::string held, draft, old;
  std::unique_ptr<llvm::raw_fd_ostream> sink;
  std::error_code error;
  uint64_t position = 0;
};

OutputFiles::Output::~Output() {
  if (!place.isStream())
    error = std::make_error_code(std::errc::operation_canceled);
  flush();
  if (sink) {
    sink->close();
    sink->clear_error();
  }
  if (draft.empty())
    return;
  std::ignore = fs::remove(draft);
  llvm::sys::DontRemoveFileOnSignal(draft);
}

int OutputFiles::Output::createDraft() {
  SignalDeferral deferral;
  std::string path = makeNameBeside(place.path);
  bool replaces = fs::exists(place.status);
  unsigned mode = replaces       ? fs::owner_read | fs::owner_write
                  : isExecutable ? fs::all_all
                                 : fs::all_read | fs::all_write;
  int descriptor = -1;
  if ((error = fs::openFileForWrite(path, descriptor, fs::CD_CreateNew,
                                    fs::OF_None, mode)))
    return -1;
  draft = path;
  llvm::sys::RemoveFileOnSignal(draft);
  if (replaces)
    copyPermissions(place, descriptor);
  return descriptor;
}

llvm::raw_fd_ostream *OutputFiles::Output::getSink() {
  if (error || sink)
    return error ? nullptr : sink.get();
  int descriptor = -1;
  if (!place.isStream())
    descriptor = createDraft();
  else if (place.descriptor < 0)
    error = fs::openFileForWrite(place.path, descriptor, fs::CD_OpenExisting);
  else if ((descriptor = fcntl(place.descriptor, F_DUPFD_CLOEXEC, 3)) < 0)
    error = llvm::errnoAsErrorCode();
  if (!error)
    sink = std::make_unique<llvm::raw_fd_ostream>(
        descriptor, /*shouldClose=*/true, /*unbuffered=*/true);
  return sink.get();
}

void OutputFiles::Output::write_impl(const char *bytes, size_t size) {
  position += size;
  if (isHeld) {
    held.append(bytes, size);
  } else if (llvm::raw_fd_ostream *os = getSink()) {
    os->write(bytes, size);
    error = os->error();
  }
}

llvm::Error OutputFiles::Output::checkInputs() const {
  if (!fs::exists(place.status))
    return llvm::Error::success();
  std::optional<StringRef> input = InputGuard::findVictim(
      place.status.getUniqueID(), place.isStream() ? FileKind::Other : kind);
  if (!input)
    return llvm::Error::success();
  return makeWriteError(name, "that would destroy the input " + *input);
}

llvm::Error OutputFiles::Output::finish() {
  flush();
  if (llvm::raw_fd_ostream *os = getSink()) {
    *os << held;
    // Some file systems tell of a full disk only now.
    os->close();
    error = os->error();
    os->clear_error();
    sink.reset();
  }
  return error ? makeWriteError(name, error.message()) : llvm::Error::success();
}

llvm::Error OutputFiles::Output::install(bool keepOld) {
  if (keepOld && fs::is_regular_file(place.path)) {
    old = makeNameBeside(place.path);
    if ((error = fs::rename(place.path, old)))
      old.clear();
  }
  if (!error && (error = fs::rename(draft, place.path)) && !old.empty())
    undo();
  return error ? makeWriteError(name, error.message()) : llvm::Error::success();
}

void OutputFiles::Output::undo() {
  std::ignore = old.empty() ? fs::remove(place.path)
                            : fs::rename(std::exchange(old, ""), place.path);
}

void OutputFiles::Output::dropOld() {
  if (!old.empty())
    std::ignore = fs::remove(old);
}

//===----------------------------------------------------------------------===//
// All outputs
//===----------------------------------------------------------------------===//

OutputFiles::OutputFiles(Streams streams) : streams(streams) {}

OutputFiles::~OutputFiles() = default;

/// A rename asks only the folder, and would replace a file that is read-only.
static std::error_code checkAccess(const Destination &place) {
  if (place.descriptor >= 0)
    return {};
  if (fs::exists(place.status))
    if (std::error_code error = fs::access(place.path, fs::AccessMode::Write))
      return error;
  return place.isStream() ? std::error_code()
                          : fs::access(llvm::sys::path::parent_path(place.path),
                                       fs::AccessMode::Write);
}

llvm::Expected<raw_ostream &> OutputFiles::open(StringRef path, FileKind kind) {
  llvm::ErrorOr<Destination> place = Destination::find(path);
  if (!place)
    return makeWriteError(path, place.getError().message());
  if (fs::is_directory(place->status))
    return makeWriteError(path, "it is a folder");
  if (std::error_code error = checkAccess(*place))
    return makeWriteError(path, error.message());
  for (const std::unique_ptr<Output> &other : outputs)
    if (place->isSameAs(other->place) && !place->isDiscarded())
      return makeWriteError(
          path, "it is named for two outputs" +
                    (other->name == path ? "" : ", also as " + other->name));
  auto output = std::make_unique<Output>(path, kind, *place, streams);
  if (llvm::Error error = output->checkInputs())
    return error;
  return *outputs.emplace_back(std::move(output));
}

llvm::Expected<raw_ostream &>
OutputFiles::openUnnamed(StringRef path,
                         function_ref<bool(StringRef bytes)> isOwn) {
  auto isFree = [&] {
    if (!fs::is_regular_file(path))
      return !fs::exists(path);
    auto file = llvm::MemoryBuffer::getFile(path);
    return file &&
           ((*file)->getBuffer().empty() || isOwn((*file)->getBuffer()));
  };
  if (!isFree())
    return makeWriteError(path,
                          "qat did not write the file that is there; move it, "
                          "or give the output another name");
  return open(path);
}

llvm::Error OutputFiles::add(StringRef path, StringRef bytes, bool executable) {
  llvm::Expected<raw_ostream &> stream = open(path);
  if (!stream)
    return stream.takeError();
  outputs.back()->isExecutable = executable;
  *stream << bytes;
  return llvm::Error::success();
}

llvm::Error OutputFiles::commit() {
  SmallVector<Output *> files, others;
  for (const std::unique_ptr<Output> &output : outputs) {
    if (llvm::Error error = output->checkInputs())
      return error;
    (output->place.isStream() ? others : files).push_back(output.get());
  }
  // What a stream has got cannot be taken back, so the drafts come first.
  for (Output *output : llvm::concat<Output *>(files, others))
    if (llvm::Error error = output->finish())
      return error;

  SignalDeferral deferral;
  for (auto [index, file] : llvm::enumerate(files))
    if (llvm::Error error = file->install(/*keepOld=*/file != files.back())) {
      for (Output *installed : ArrayRef(files).take_front(index))
        installed->undo();
      return error;
    }
  for (Output *file : files)
    file->dropOld();
  return llvm::Error::success();
}

bool OutputFiles::usesStandardOutput() const {
  return llvm::any_of(outputs, [](const std::unique_ptr<Output> &output) {
    return output->place.isStream() && isStandardOutput(output->name);
  });
}

llvm::Error qat::writeFile(StringRef path, StringRef bytes) {
  OutputFiles files(OutputFiles::Streams::AtOnce);
  if (llvm::Error error = files.add(path, bytes))
    return error;
  return files.commit();
}

LogicalResult qat::writeFile(MLIRContext *context, StringRef path,
                             FileKind kind,
                             function_ref<LogicalResult(raw_ostream &)> write) {
  OutputFiles files(OutputFiles::Streams::AtOnce);
  llvm::Expected<raw_ostream &> os = files.open(path, kind);
  if (!os)
    return reportError(context, os.takeError());
  return failed(write(*os)) ? failure() : reportError(context, files.commit());
}

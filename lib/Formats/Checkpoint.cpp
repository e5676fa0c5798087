#include "qat/Formats/Checkpoint.h"

#include "Proto.h"
#include "Sniff.h"
#include "Table.h"
#include "saved_model.pb.h"

#include "qat/Dialect/Constants.h"
#include "qat/Support/Files.h"

using namespace mlir;
using namespace mlir::qat;
namespace fs = llvm::sys::fs;

struct Checkpoint::State {
  llvm::Error fail(StringRef key, const Twine &cause) const {
    return makeFileError(prefix, "tensor '" + key + "' " + cause);
  }
  llvm::Expected<std::shared_ptr<llvm::MemoryBuffer>> getShard(int32_t id);
  llvm::Expected<Tensor> readWhole(StringRef key,
                                   const proto::BundleEntry &entry,
                                   ScalarType type, ArrayRef<int64_t> shape);
  llvm::Expected<Tensor> readParts(StringRef key,
                                   const proto::BundleEntry &entry,
                                   ScalarType type, ArrayRef<int64_t> shape);

  std::string prefix;
  Table table;
  proto::BundleHeader header;
  std::map<int32_t, std::shared_ptr<llvm::MemoryBuffer>> shards;
};

Checkpoint::Checkpoint(std::unique_ptr<State> state)
    : state(std::move(state)) {}
Checkpoint::Checkpoint(Checkpoint &&) noexcept = default;
Checkpoint &Checkpoint::operator=(Checkpoint &&) noexcept = default;
Checkpoint::~Checkpoint() = default;

/// Also takes the name of one of the checkpoint's files for its prefix.
static StringRef getPrefix(StringRef path) {
  if (fs::exists(path + ".index"))
    return path;
  for (StringRef suffix : {".index", ".meta", ".data-"}) {
    StringRef stem = path.substr(0, path.rfind(suffix));
    if (fs::exists(stem + ".index"))
      return stem;
  }
  return path;
}

static llvm::Error explainMissingIndex(StringRef prefix) {
  for (StringRef suffix : {"", "-00000-of-00001"}) {
    auto file = llvm::expectedToOptional(readFile((prefix + suffix).str()));
    if (file && hasTableMagic((*file)->getBuffer()))
      return makeFileError(
          prefix, "this is a V1 checkpoint; convert it to V2 by restoring it "
                  "with tf.compat.v1.train.Saver and saving it again");
  }
  return makeFileError(prefix, "no checkpoint has this prefix: " + prefix +
                                   ".index does not exist");
}

static llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readPart(StringRef path) {
  auto file = readFile(path);
  if (file && isGitLfsPointer((*file)->getBuffer()))
    return makeFileError(path, *describeWrongFile((*file)->getBuffer(), path));
  return file;
}

llvm::Expected<Checkpoint> Checkpoint::open(StringRef prefix) {
  auto state = std::make_unique<State>();
  state->prefix = getPrefix(prefix);
  std::string path = state->prefix + ".index";
  if (!fs::exists(path))
    return explainMissingIndex(prefix);
  auto index = readPart(path);
  if (!index)
    return index.takeError();
  if (llvm::Error error =
          readTable((*index)->getBuffer()).moveInto(state->table))
    return makeFileError(path, toString(std::move(error)));

  auto header = state->table.find("");
  if (header == state->table.end() ||
      !parseBinary(header->second, state->header))
    return makeFileError(path, "the index has no header");
  if (state->header.endianness() != 0)
    return makeFileError(path, "big-endian checkpoints are not supported");
  return Checkpoint(std::move(state));
}

bool Checkpoint::contains(StringRef key) const {
  return !key.empty() && state->table.contains(key);
}

static std::optional<ScalarType> getStoredType(proto::DataType dtype) {
  // clang-format off
  switch (dtype) {
  case proto::DT_BOOL: return ScalarType::Bool;
  case proto::DT_INT8: case proto::DT_QINT8: return ScalarType::I8;
  case proto::DT_INT16: case proto::DT_QINT16: return ScalarType::I16;
  case proto::DT_INT32: case proto::DT_QINT32: return ScalarType::I32;
  case proto::DT_INT64: return ScalarType::I64;
  case proto::DT_UINT8: case proto::DT_QUINT8: return ScalarType::U8;
  case proto::DT_UINT16: case proto::DT_QUINT16: return ScalarType::U16;
  case proto::DT_UINT32: return ScalarType::U32;
  case proto::DT_UINT64: return ScalarType::U64;
  case proto::DT_HALF: return ScalarType::F16;
  case proto::DT_BFLOAT16: return ScalarType::BF16;
  case proto::DT_FLOAT: return ScalarType::F32;
  case proto::DT_DOUBLE: return ScalarType::F64;
  default: return std::nullopt;
  }
  // clang-format on
}

SmallVector<StringRef> Checkpoint::getKeys() const {
  SmallVector<StringRef> keys;
  proto::BundleEntry entry;
  for (const auto &[key, value] : state->table)
    // The key of a part starts with a zero. A broken entry is left to `read`.
    if (!key.empty() && key.front() != 0 &&
        (!parseBinary(value, entry) || getStoredType(entry.dtype())))
      keys.push_back(key);
  return keys;
}

llvm::Expected<std::shared_ptr<llvm::MemoryBuffer>>
Checkpoint::State::getShard(int32_t id) {
  std::shared_ptr<llvm::MemoryBuffer> &shard = shards[id];
  if (!shard) {
    std::string path = llvm::formatv("{0}.data-{1:d5}-of-{2:d5}", prefix, id,
                                     header.num_shards());
    if (llvm::Error error = readPart(path).moveInto(shard))
      return error;
  }
  return shard;
}

llvm::Expected<Tensor>
Checkpoint::State::readWhole(StringRef key, const proto::BundleEntry &entry,
                             ScalarType type, ArrayRef<int64_t> shape) {
  if (getCheckedByteSize(shape, getByteSize(type)) != entry.size())
    return fail(key, "holds " + Twine(entry.size()) +
                         " bytes, which does not fit its shape");
  if (entry.shard_id() < 0 || entry.shard_id() >= header.num_shards())
    return fail(key, "is in shard " + Twine(entry.shard_id()) + " of " +
                         Twine(header.num_shards()));
  std::shared_ptr<llvm::MemoryBuffer> shard;
  if (llvm::Error error = getShard(entry.shard_id()).moveInto(shard))
    return error;
  StringRef bytes = shard->getBuffer().substr(entry.offset(), entry.size());
  if (int64_t(bytes.size()) != entry.size())
    return fail(key, "lies beyond the end of " + shard->getBufferIdentifier() +
                         ", which is truncated");
  if (getMaskedCrc(bytes) != entry.crc32c())
    return fail(key, "fails its checksum; " + shard->getBufferIdentifier() +
                         " is corrupt");

  if (llvm::isAddrAligned(llvm::Align(getByteSize(type)), bytes.data()))
    return Tensor(type, shape, {shard, const_cast<char *>(bytes.data())});
  Tensor aligned(type, shape);
  llvm::copy(bytes, aligned.getMutableBytes().begin());
  return aligned;
}

//===----------------------------------------------------------------------===//
// Partitioned variables
//===----------------------------------------------------------------------===//

/// Appends a number in TensorFlow's order-preserving code: `n` bytes start with
/// `n` ones and a zero, all inverted for a negative number.
static void appendOrdered(std::string &key, int64_t value) {
  uint64_t magnitude = value < 0 ? ~value : value;
  unsigned bytes = llvm::bit_width(magnitude) / 7 + 1;
  APInt code = APInt(80, magnitude).trunc(8 * bytes);
  code.setHighBits(bytes);
  if (value < 0)
    code.flipAllBits();
  while (bytes-- > 0)
    key += char(code.extractBitsAsZExtValue(8, 8 * bytes));
}

static std::string getPartKey(StringRef name, const proto::Slice &slice) {
  std::string key(1, '\0');
  for (char byte : name) {
    key += byte;
    if (byte == '\0' || byte == '\xff')
      key += char(~byte);
  }
  key += StringRef("\0\1", 2);
  key += {'\1', char(slice.extent_size())};
  if (slice.extent().empty())
    key.replace(key.size() - 2, 2, 1, '\0');
  for (const proto::Slice::Extent &extent : slice.extent()) {
    appendOrdered(key, extent.start());
    appendOrdered(key, extent.has_length() ? extent.length() : -1);
  }
  return key;
}

/// The sizes of a slice that lies within `shape`.
static std::optional<SmallVector<int64_t>>
getPartShape(const proto::Slice &slice, ArrayRef<int64_t> shape) {
  if (size_t(slice.extent_size()) != shape.size())
    return std::nullopt;
  SmallVector<int64_t> sizes;
  for (auto [extent, whole] : llvm::zip(slice.extent(), shape)) {
    int64_t size = extent.has_length() ? extent.length() : whole;
    if (extent.start() < 0 || size < 0 || size > whole - extent.start())
      return std::nullopt;
    sizes.push_back(size);
  }
  return sizes;
}

/// Copies `part` to its place in `whole`; false if the place was taken.
static bool placePart(const Tensor &part, const proto::Slice &slice,
                      Tensor &whole, llvm::BitVector &placed) {
  size_t width = getByteSize(part.getType());
  int64_t run = part.getRank() == 0 ? 1 : part.getShape().back();
  for (int64_t from = 0; from < part.size(); from += run) {
    int64_t to = 0, stride = 1, rest = from;
    for (int axis = int(part.getRank()) - 1; axis >= 0; --axis) {
      to +=
          (slice.extent(axis).start() + rest % part.getShape()[axis]) * stride;
      rest /= part.getShape()[axis];
      stride *= whole.getShape()[axis];
    }
    if (placed.find_first_in(to, to + run) >= 0)
      return false;
    placed.set(to, to + run);
    llvm::copy(part.getBytes().slice(from * width, run * width),
               whole.getMutableBytes().begin() + to * width);
  }
  return true;
}

llvm::Expected<Tensor>
Checkpoint::State::readParts(StringRef key, const proto::BundleEntry &entry,
                             ScalarType type, ArrayRef<int64_t> shape) {
  // The parts come first, so that only data that exists is given memory.
  SmallVector<Tensor> parts;
  int64_t missing = llvm::product_of(shape);
  for (const proto::Slice &slice : entry.slices()) {
    std::optional<SmallVector<int64_t>> sizes = getPartShape(slice, shape);
    if (!sizes)
      return fail(key, "has a part that lies outside its shape");
    auto found = table.find(getPartKey(key, slice));
    proto::BundleEntry part;
    if (found == table.end() || !parseBinary(found->second, part))
      return fail(key, "lacks one of its parts");
    if (llvm::Error error =
            readWhole(key, part, type, *sizes).moveInto(parts.emplace_back()))
      return error;
    if ((missing -= parts.back().size()) < 0)
      return fail(key, "has parts that overlap");
  }
  if (missing != 0)
    return fail(key, "has parts that leave a gap");

  Tensor whole(type, shape);
  llvm::BitVector placed(whole.size());
  for (auto [part, slice] : llvm::zip(parts, entry.slices()))
    if (!placePart(part, slice, whole, placed))
      return fail(key, "has parts that overlap");
  return whole;
}

llvm::Expected<Tensor> Checkpoint::read(StringRef key) {
  if (!contains(key))
    return state->fail(key, "is not in the checkpoint");
  proto::BundleEntry entry;
  if (!parseBinary(state->table.find(key)->second, entry))
    return state->fail(key, "has a corrupt entry");
  std::optional<ScalarType> type = getStoredType(entry.dtype());
  if (!type)
    return state->fail(key, "does not hold real numbers");
  SmallVector<int64_t> shape;
  for (const proto::Shape::Dim &dim : entry.shape().dim())
    shape.push_back(dim.size());
  std::optional<int64_t> bytes = getCheckedByteSize(shape, getByteSize(*type));
  if (!bytes || *bytes >= kMaxTensorBytes || shape.size() > kMaxRank)
    return state->fail(key, "has a shape that is invalid or takes over 2 GiB");
  return entry.slices().empty() ? state->readWhole(key, entry, *type, shape)
                                : state->readParts(key, entry, *type, shape);
}

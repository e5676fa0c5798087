#include "qat/Formats/Npy.h"

#include "Sniff.h"
#include "Zip.h"

#include "qat/Dialect/Constants.h"
#include "qat/Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr StringLiteral kMagic = "\x93NUMPY";
/// NumPy's own limit.
static constexpr size_t kMaxDimensions = 64;

/// Indexed by `ScalarType`.
static constexpr StringLiteral kTypeCodes[] = {
    "b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "", "f4", "f8"};

namespace {
struct Header {
  ScalarType type = ScalarType::F32;
  bool isBigEndian = false;
  bool isFortranOrder = false;
  SmallVector<int64_t> shape;
};
} // namespace

/// What follows `'key':` in the header, which is a Python dictionary.
static StringRef findValue(StringRef text, StringRef key) {
  StringRef rest = text.split(key).second.ltrim("'\" \t");
  return rest.consume_front(":") ? rest.ltrim() : "";
}

static llvm::Error parseType(StringRef value, Header &header) {
  if (value.starts_with('['))
    return llvm::createStringError("holds records; save a plain array");
  StringRef description = value.substr(1).take_until(
      [](char byte) { return byte == '\'' || byte == '"'; });
  StringRef code = description.ltrim("<>|=");
  const auto *found = llvm::find(kTypeCodes, code);
  if (code.empty() || found == std::end(kTypeCodes))
    return llvm::createStringError(
        "holds the dtype '" + description.take_front(16) +
        "'; only booleans, integers and floats up to 64 bits are read");
  header.type = ScalarType(found - kTypeCodes);
  header.isBigEndian = description.starts_with('>');
  return llvm::Error::success();
}

static bool parseShape(StringRef value, SmallVectorImpl<int64_t> &shape) {
  if (!value.consume_front("("))
    return false;
  while (!(value = value.ltrim()).starts_with(')')) {
    if (shape.size() == kMaxDimensions ||
        value.consumeInteger(10, shape.emplace_back()))
      return false;
    // Python 2 wrote `28L`.
    value = value.ltrim("L ");
    if (!value.consume_front(",") && !value.starts_with(')'))
      return false;
  }
  return true;
}

/// Parses the header, and drops it from `bytes`.
static llvm::Expected<Header> consumeHeader(StringRef &bytes) {
  if (!bytes.consume_front(kMagic))
    return llvm::createStringError(
        bytes.empty() || isGitLfsPointer(bytes)
            ? *describeWrongFile(bytes, "")
            : "not an .npy or .npz file; write one with numpy.save");
  if (bytes.size() < 6)
    return llvm::createStringError("is truncated");
  int version = uint8_t(bytes[0]);
  if (version < 1 || version > 3)
    return llvm::createStringError("is of the unknown .npy version %d",
                                   version);
  size_t length = version == 1
                      ? llvm::support::endian::read16le(&bytes.data()[2])
                      : llvm::support::endian::read32le(&bytes.data()[2]);
  bytes = bytes.drop_front(version == 1 ? 4 : 6);
  if (length > bytes.size())
    return llvm::createStringError("is truncated");
  StringRef text = bytes.take_front(length);
  bytes = bytes.drop_front(length);

  Header header;
  StringRef order = findValue(text, "fortran_order");
  header.isFortranOrder = order.starts_with("True");
  if ((!header.isFortranOrder && !order.starts_with("False")) ||
      !parseShape(findValue(text, "shape"), header.shape))
    return llvm::createStringError("has a corrupt header");
  if (llvm::Error error = parseType(findValue(text, "descr"), header))
    return error;
  return header;
}

/// Copies the elements into C order and little-endian bytes.
static Tensor normalize(const Header &header, StringRef data) {
  Tensor tensor(header.type, header.shape);
  size_t width = getByteSize(header.type);
  // The file's axes from fastest to slowest, with their strides in `tensor`.
  SmallVector<int64_t> sizes = {tensor.size()}, strides = {1};
  if (header.isFortranOrder) {
    sizes = header.shape;
    strides.resize(sizes.size());
    std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(),
                        int64_t(1), std::multiplies());
  }
  SmallVector<int64_t> position(sizes.size());
  int64_t target = 0;
  for (int64_t index = 0; index < tensor.size(); ++index) {
    char *element = tensor.getMutableBytes().data() + target * width;
    std::memcpy(element, data.data() + index * width, width);
    if (header.isBigEndian)
      std::reverse(element, element + width);
    if (header.type == ScalarType::Bool)
      *element = char(*element != 0);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      target += strides[axis];
      if (++position[axis] < sizes[axis])
        break;
      target -= std::exchange(position[axis], 0) * strides[axis];
    }
  }
  return tensor;
}

static llvm::Expected<Tensor> parseNpy(const SharedBytes &file) {
  StringRef data = file.bytes;
  llvm::Expected<Header> header = consumeHeader(data);
  if (!header)
    return header.takeError();
  size_t width = getByteSize(header->type);
  std::optional<int64_t> bytes = getCheckedByteSize(header->shape, width);
  if (!bytes)
    return llvm::createStringError("has a shape that is negative or overflows");
  if (size_t(*bytes) > data.size())
    return llvm::createStringError("is truncated: its shape takes " +
                                   Twine(*bytes) + " bytes, but it holds " +
                                   Twine(data.size()));
  if (header->isBigEndian || header->isFortranOrder ||
      header->type == ScalarType::Bool ||
      !llvm::isAddrAligned(llvm::Align(width), data.data()))
    return normalize(*header, data);
  return Tensor(header->type, header->shape,
                {file.owner, const_cast<char *>(data.data())});
}

llvm::Expected<SmallVector<NamedTensor>>
qat::readArrays(std::unique_ptr<llvm::MemoryBuffer> file) {
  std::string path = file->getBufferIdentifier().str();
  StringRef bytes = file->getBuffer();
  SharedBytes whole = {bytes, std::move(file)};
  std::vector<ZipMember> members = {{"", whole}};
  if (bytes.starts_with("PK"))
    if (llvm::Error error = readZip(whole).moveInto(members))
      return makeFileError(path, toString(std::move(error)));
  if (bytes.starts_with(kMagic))
    InputGuard::note(path, FileKind::Array);

  SmallVector<NamedTensor> arrays;
  for (const ZipMember &member : members) {
    llvm::Expected<Tensor> tensor = parseNpy(member.content);
    StringRef name = member.name;
    if (!tensor)
      return makeFileError(name.empty() ? path : path + ": " + member.name,
                           toString(tensor.takeError()));
    name.consume_back(".npy");
    arrays.push_back({name.str(), std::move(*tensor)});
  }
  return arrays;
}

llvm::Expected<Tensor> qat::readNpy(StringRef path) {
  auto file = readFile(path);
  if (!file)
    return file.takeError();
  auto arrays = readArrays(std::move(*file));
  if (!arrays)
    return arrays.takeError();
  if (arrays->size() != 1)
    return makeFileError(path,
                         "holds " + Twine(arrays->size()) + " arrays, not one");
  return arrays->front().tensor;
}

std::string qat::getNpyHeader(ScalarType type, ArrayRef<int64_t> shape) {
  assert(type != ScalarType::BF16 && "NumPy has no bfloat16");
  std::string text = getByteSize(type) == 1 ? "{'descr': '|" : "{'descr': '<";
  text += kTypeCodes[size_t(type)];
  text += "', 'fortran_order': False, 'shape': (";
  text += llvm::formatv("{0}", llvm::make_range(shape.begin(), shape.end()));
  text += shape.size() == 1 ? ",), }" : "), }";
  constexpr size_t kPrefixBytes = kMagic.size() + 4;
  size_t total =
      llvm::alignTo(kPrefixBytes + text.size() + 1, Tensor::kAlignment);
  text.resize(total - kPrefixBytes, ' ');
  text.back() = '\n';
  return kMagic.str() +
         std::string{'\1', '\0', char(text.size()), char(text.size() >> 8)} +
         text;
}

void qat::writeNpy(const Tensor &tensor, raw_ostream &os) {
  if (tensor.getType() == ScalarType::BF16) {
    Tensor wide(ScalarType::F32, tensor.getShape());
    for (int64_t index = 0; index < tensor.size(); ++index)
      wide.setFloat(index, tensor.getFloat(index));
    return writeNpy(wide, os);
  }
  os << getNpyHeader(tensor.getType(), tensor.getShape());
  os.write(tensor.getBytes().data(), tensor.getBytes().size());
}

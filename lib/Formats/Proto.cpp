#include "Proto.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

using namespace mlir;
using namespace mlir::qat;
namespace pb = google::protobuf;

namespace {
class FirstError : public pb::io::ErrorCollector {
public:
  void AddError(int line, int column, const std::string &message) override {
    if (text.empty())
      text = llvm::formatv("line {0}, column {1}: {2}", line + 1, column + 1,
                           StringRef(message).take_front(200));
  }
  /// An unknown field is a warning.
  void AddWarning(int line, int column, const std::string &message) override {
    if (!StringRef(message).contains(proto::Opaque::descriptor()->full_name()))
      AddError(line, column, message);
  }

  std::string text;
};

class AnySkipper : public pb::TextFormat::Finder {
public:
  explicit AnySkipper(std::string &skippedType) : skippedType(skippedType) {}

  const pb::Descriptor *FindAnyType(const Message &, const std::string &,
                                    const std::string &name) const override {
    skippedType = name;
    return proto::Opaque::descriptor();
  }

private:
  std::string &skippedType;
};

class StreamSink : public pb::io::CopyingOutputStream {
public:
  explicit StreamSink(raw_ostream &os) : os(os) {}

  bool Write(const void *buffer, int size) override {
    os.write(static_cast<const char *>(buffer), size);
    return true;
  }

private:
  raw_ostream &os;
};
} // namespace

Location qat::getFileLoc(MLIRContext *context, StringRef fileName) {
  return FileLineColLoc::get(context, fileName, /*line=*/0, /*column=*/0);
}

bool qat::parseBinary(StringRef bytes, Message &message) {
  return bytes.size() <= kMaxProtoBytes &&
         message.ParseFromArray(bytes.data(), int(bytes.size()));
}

llvm::Error qat::parseText(StringRef text, Message &message,
                           std::string &skippedType) {
  if (text.size() > kMaxProtoBytes)
    return llvm::createStringError("the text is over protobuf's 2 GiB limit");
  FirstError errors;
  AnySkipper skipper(skippedType);
  pb::TextFormat::Parser parser;
  parser.SetFinder(&skipper);
  parser.RecordErrorsTo(&errors);
  parser.SetRecursionLimit(kMaxNesting);
  parser.AllowUnknownField(true);
  pb::io::ArrayInputStream input(text.data(), int(text.size()));
  if (parser.Parse(&input, &message) && errors.text.empty())
    return llvm::Error::success();
  return llvm::createStringError(errors.text);
}

bool qat::hasUnknownFields(const Message &message) {
  return !message.GetReflection()->GetUnknownFields(message).empty();
}

/// The first part of `root` that has unknown fields, or null.
static const Message *findUnknownFields(const Message &root) {
  SmallVector<const Message *> pending = {&root};
  std::vector<const pb::FieldDescriptor *> fields;
  while (!pending.empty()) {
    const Message &message = *pending.pop_back_val();
    if (hasUnknownFields(message))
      return &message;
    const pb::Reflection *reflection = message.GetReflection();
    fields.clear();
    reflection->ListFields(message, &fields);
    for (const pb::FieldDescriptor *field : fields) {
      if (!field->message_type())
        continue;
      if (!field->is_repeated()) {
        pending.push_back(&reflection->GetMessage(message, field));
        continue;
      }
      for (int index : llvm::seq(reflection->FieldSize(message, field)))
        pending.push_back(
            &reflection->GetRepeatedMessage(message, field, index));
    }
  }
  return nullptr;
}

LogicalResult qat::checkProtoSize(size_t size, Location loc) {
  if (size <= kMaxProtoBytes)
    return success();
  return emitError(loc, "the graph takes ")
         << size << " bytes, which is over protobuf's 2 GiB limit";
}

LogicalResult qat::writeProto(const Message &message, ProtoFormat format,
                              raw_ostream &os, Location loc) {
  if (failed(checkProtoSize(message.ByteSizeLong(), loc)))
    return failure();
  if (format == ProtoFormat::Text)
    if (const Message *part = findUnknownFields(message))
      return emitError(loc,
                       "the text format cannot hold the unknown fields of a ")
             << part->GetDescriptor()->name() << "; write the binary format";

  StreamSink sink(os);
  pb::io::CopyingOutputStreamAdaptor stream(&sink, /*block_size=*/1 << 16);
  if (format == ProtoFormat::Text)
    return success(pb::TextFormat::Print(message, &stream));
  pb::io::CodedOutputStream coded(&stream);
  // Tensor data then reaches the sink without a copy.
  coded.EnableAliasing(true);
  message.SerializeWithCachedSizes(&coded);
  return success();
}

// Parsing and writing protos, and their conversion to and from the dialect.

#ifndef QAT_LIB_FORMATS_PROTO_H
#define QAT_LIB_FORMATS_PROTO_H

#include "qat/Formats/GraphDef.h"

#include "graph.pb.h"

namespace mlir::qat {

using Message = google::protobuf::Message;
template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

/// Protobuf's own limit.
constexpr size_t kMaxProtoBytes = INT32_MAX;
constexpr int kMaxNesting = 100;
constexpr int kMaxNodes = 2'000'000;
constexpr unsigned kMaxPorts = 65'536;
constexpr size_t kMaxTotalPorts = 16'000'000;
constexpr int kMaxRank = 254;

/// The location of a whole file.
Location getFileLoc(MLIRContext *context, StringRef fileName);

bool parseBinary(StringRef bytes, Message &message);
/// The error starts with the line and column. Text may spell out the content of
/// an `Any`, in a type that qat does not know. That content is skipped, and
/// `skippedType` gets the name of the type.
llvm::Error parseText(StringRef text, Message &message,
                      std::string &skippedType);
LogicalResult checkProtoSize(size_t size, Location loc);
LogicalResult writeProto(const Message &message, ProtoFormat format,
                         raw_ostream &os, Location loc);

/// Whether `message` itself, not counting its parts, has unknown fields.
bool hasUnknownFields(const Message &message);

/// Converts a node's attributes, taking their tensor data. A placeholder is
/// looked up in `bindings`, if given. Errors are reported at `loc`.
FailureOr<DictionaryAttr> importAttrs(Repeated<proto::AttrEntry> &entries,
                                      Location loc,
                                      DictionaryAttr bindings = {});
FailureOr<Attribute> importAttr(proto::AttrValue &value, StringRef key,
                                Location loc, DictionaryAttr bindings = {});
LogicalResult exportAttrs(DictionaryAttr attrs,
                          Repeated<proto::AttrEntry> &entries, Location loc);

/// Takes the tensor's data. Fails with the cause if the tensor is malformed.
llvm::Expected<Attribute> importTensor(proto::Tensor &tensor,
                                       MLIRContext *context);
/// `dtype`, if it is stored as the elements are, replaces their type.
LogicalResult exportTensor(Attribute value, Type dtype, proto::Tensor &tensor);

/// Consumes `graph`. Null on failure.
OwningOpRef<ModuleOp> importGraph(proto::Graph &graph, Location loc);
LogicalResult exportGraph(GraphOp graph, proto::Graph &result);

} // namespace mlir::qat

#endif // QAT_LIB_FORMATS_PROTO_H

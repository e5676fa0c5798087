#include "qat/Target/NativeModel.h"

#include "Stages.h"
#include "qat/Support/Files.h"

#include "mlir/IR/TypeUtilities.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::qat;

struct NativeModel::State {
  State(Location loc, EntryPoint entryPoint, std::string prefix)
      : loc(loc), entryPoint(std::move(entryPoint)), prefix(std::move(prefix)) {
  }
  State(const State &) = delete;
  State &operator=(const State &) = delete;
  ~State() {
    if (!library)
      return;
    call<void>("destroy", pool);
    dlclose(library);
  }

  /// Calls a function of the generated C API.
  template <typename Result, typename... Args>
  Result call(StringRef name, Args... args) const {
    void *symbol = dlsym(library, (prefix + "_" + name).str().c_str());
    return reinterpret_cast<Result (*)(Args...)>(symbol)(args...);
  }

  llvm::Error load(StringRef code);
  LogicalResult check(int status) const;
  FailureOr<SmallVector<int64_t>> readDims(ArrayRef<Tensor> inputs) const;

  Location loc;
  EntryPoint entryPoint;
  std::string prefix;
  void *library = nullptr;
  void *pool = nullptr;
  Tensor workspace, variables;
};

llvm::Error NativeModel::State::load(StringRef code) {
  ScratchDirectory scratch;
  if (llvm::Error error = scratch.create())
    return error;
  std::string path = scratch.getPath("model.so");
  if (llvm::Error error = writeFile(path, code))
    return error;
  library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return llvm::createStringError(Twine("cannot load the compiled model: ") +
                                   dlerror());
  return llvm::Error::success();
}

LogicalResult NativeModel::State::check(int status) const {
  if (status == 0)
    return success();
  return emitError(loc, call<const char *>("error", status));
}

FailureOr<SmallVector<int64_t>>
NativeModel::State::readDims(ArrayRef<Tensor> inputs) const {
  if (inputs.size() != entryPoint.inputs.size())
    return emitError(loc, "the model takes ")
           << entryPoint.inputs.size() << " inputs, not " << inputs.size();
  SmallVector<int64_t> dims;
  for (auto [port, input] : llvm::zip_equal(entryPoint.inputs, inputs)) {
    if (getScalarType(port.type.getElementType()) != input.getType() ||
        failed(verifyCompatibleShape(port.type.getShape(), input.getShape())))
      return emitError(loc, "input '")
             << port.name << "' must be " << port.type << ", not "
             << input.getTensorType(loc.getContext());
    for (auto [declared, size] :
         llvm::zip_equal(port.type.getShape(), input.getShape()))
      if (ShapedType::isDynamic(declared))
        dims.push_back(size);
  }
  return dims;
}

NativeModel::NativeModel(std::unique_ptr<State> state)
    : state(std::move(state)) {}
NativeModel::NativeModel(NativeModel &&) noexcept = default;
NativeModel &NativeModel::operator=(NativeModel &&) noexcept = default;
NativeModel::~NativeModel() = default;

FailureOr<NativeModel> NativeModel::compile(ModuleOp module,
                                            const CodegenOptions &options,
                                            int threads) {
  FailureOr<Artifact> artifact =
      compileFunction(module, options, ArtifactKind::SharedLibrary);
  if (failed(artifact))
    return failure();
  auto state = std::make_unique<State>(module.getLoc(), artifact->entryPoint,
                                       options.prefix);
  if (llvm::Error error = state->load(artifact->code))
    return emitError(module.getLoc(), llvm::toString(std::move(error)));
  state->pool = state->call<void *>("create", threads);
  state->variables = Tensor(ScalarType::I8, state->call<int64_t>("state_size"));
  NativeModel model(std::move(state));
  model.reset();
  return model;
}

void NativeModel::reset() {
  state->call<void>("reset", state->variables.getBytes().data());
}

SmallVector<KernelProfile> NativeModel::takeCounts() {
  SmallVector<KernelProfile> kernels;
  for (const KernelLabel &label : state->entryPoint.profiled) {
    std::string name = (kCountersPrefix + Twine(kernels.size())).str();
    auto *counters = static_cast<std::array<int64_t, 3> *>(
        dlsym(state->library, name.c_str()));
    auto [nanoseconds, products, bytes] = std::exchange(*counters, {});
    kernels.push_back({label, 1e-9 * double(nanoseconds), products, bytes});
  }
  return kernels;
}

FailureOr<SmallVector<Tensor>> NativeModel::run(ArrayRef<Tensor> inputs) {
  FailureOr<SmallVector<int64_t>> dims = state->readDims(inputs);
  if (failed(dims))
    return failure();
  SmallVector<Tensor> outputs;
  SmallVector<SmallVector<int64_t>> shapes;
  for (auto [index, port] : llvm::enumerate(state->entryPoint.outputs)) {
    SmallVector<int64_t> &shape = shapes.emplace_back(port.type.getRank());
    if (failed(state->check(state->call<int>("output_bound", dims->data(),
                                             int(index), shape.data()))))
      return failure();
    outputs.emplace_back(*getScalarType(port.type.getElementType()), shape);
  }
  auto bytes = state->call<int64_t>("workspace_size", dims->data());
  if (!state->workspace || state->workspace.size() < bytes)
    state->workspace = Tensor(ScalarType::I8, bytes);

  auto getData = [](const Tensor &tensor) { return tensor.getBytes().data(); };
  auto in = llvm::map_to_vector(inputs, getData);
  auto out = llvm::map_to_vector(outputs, getData);
  auto sizes =
      llvm::map_to_vector(shapes, [](auto &shape) { return shape.data(); });
  if (failed(state->check(state->call<int>(
          "run_state", state->pool, dims->data(), in.data(), out.data(),
          sizes.data(), getData(state->workspace), getData(state->variables)))))
    return failure();
  for (auto [output, shape] : llvm::zip_equal(outputs, shapes))
    if (output.getShape() != ArrayRef(shape))
      output = output.reshape(output.size())
                   .sliceRows(0, llvm::product_of(shape))
                   .reshape(shape);
  return outputs;
}

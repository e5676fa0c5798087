import os

import lit.formats

config.name = "qat"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".pbtxt", ".test"]
config.excludes = ["Inputs", "python", "unit"]
config.test_source_root = os.path.join(config.qat_source_dir, "test")
config.test_exec_root = os.path.join(config.qat_binary_dir, "test")

config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.qat_binary_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
if config.sanitize:
    config.available_features.add("sanitize")
    # LLVM's libraries are not instrumented, so they never lift the poison of inline allocators.
    config.environment["ASAN_OPTIONS"] = "allow_user_poisoning=0:abort_on_error=1"
    config.environment["UBSAN_OPTIONS"] = "abort_on_error=1"

config.substitutions.append(("%build", config.qat_binary_dir))
config.substitutions.append(("%cc", config.cc))
config.substitutions.append(("%examples", os.path.join(config.qat_source_dir, "examples")))
config.substitutions.append(("%llvm_libs", os.path.join(config.llvm_tools_dir, "..", "lib")))

import os

import lit.formats

config.name = "qat"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".pbtxt", ".test"]
config.excludes = ["Inputs", "python"]
config.test_source_root = os.path.join(config.qat_source_dir, "test")
config.test_exec_root = os.path.join(config.qat_binary_dir, "test")

config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.qat_binary_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.substitutions.append(("%examples", os.path.join(config.qat_source_dir, "examples")))

add_subdirectory(Calibration)
add_subdirectory(Codegen)
add_subdirectory(Dialect)
add_subdirectory(Formats)
add_subdirectory(Interpreter)
add_subdirectory(Numerics)
add_subdirectory(Onnx)
add_subdirectory(Pipelines)
add_subdirectory(Quantization)
add_subdirectory(Support)
add_subdirectory(Target)
add_subdirectory(TensorFlow)
add_subdirectory(Transforms)

# The driver links to all of the above.
add_subdirectory(Driver)

get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
qat_add_library(Qat InitAll.cpp LINK ${libraries})

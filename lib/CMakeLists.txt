add_subdirectory(Analysis)
add_subdirectory(Calibration)
add_subdirectory(Conversion)
add_subdirectory(Dialect)
add_subdirectory(Formats)
add_subdirectory(Interpreter)
add_subdirectory(Numerics)
add_subdirectory(Placement)
add_subdirectory(Pipelines)
add_subdirectory(Statistics)
add_subdirectory(Support)
add_subdirectory(Transforms)

# The driver links to all of the above.
add_subdirectory(Driver)

get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
qat_add_library(Qat InitAll.cpp LINK ${libraries})

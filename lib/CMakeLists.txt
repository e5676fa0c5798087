add_subdirectory(Conversion)
add_subdirectory(Dialect)
add_subdirectory(Formats)
add_subdirectory(Numerics)
add_subdirectory(Support)
add_subdirectory(Transforms)

get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
qat_add_library(Qat InitAll.cpp LINK ${libraries})

add_subdirectory(Dialect)
add_subdirectory(Support)

get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
qat_add_library(Qat InitAll.cpp LINK ${libraries})

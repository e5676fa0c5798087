get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
qat_add_library(Driver
  Boundary.cpp
  Driver.cpp
  Flags.cpp
  ModelFlags.cpp

  LINK ${libraries}
)
set_source_files_properties(Driver.cpp PROPERTIES
  COMPILE_DEFINITIONS QAT_VERSION="${PROJECT_VERSION}")

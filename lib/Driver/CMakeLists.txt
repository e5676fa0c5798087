get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
qat_add_library(Driver
  Calibrating.cpp
  Compile.cpp
  Description.cpp
  Driver.cpp
  Export.cpp
  Flags.cpp
  Freeze.cpp
  Inspect.cpp
  ModelFlags.cpp
  Quantize.cpp
  QuantizeSummary.cpp
  Report.cpp
  Rewrite.cpp
  Run.cpp
  Score.cpp
  Settings.cpp
  Transform.cpp

  LINK ${libraries}
)
set_source_files_properties(Driver.cpp PROPERTIES
  COMPILE_DEFINITIONS QAT_VERSION="${PROJECT_VERSION}")

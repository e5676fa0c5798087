qat_add_tool(qat-translate qat-translate.cpp)
set_source_files_properties(qat-translate.cpp PROPERTIES
  COMPILE_DEFINITIONS QAT_VERSION="${PROJECT_VERSION}")

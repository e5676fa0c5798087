qat_add_tool(qat-translate qat-translate.cpp)

qat_add_tool(qat-opt qat-opt.cpp)

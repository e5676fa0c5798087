qat_add_tool(qat qat.cpp)

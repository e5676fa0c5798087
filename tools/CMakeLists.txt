add_subdirectory(qat-opt)
add_subdirectory(qat-translate)

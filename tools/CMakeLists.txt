add_subdirectory(qat)
add_subdirectory(qat-opt)
add_subdirectory(qat-translate)

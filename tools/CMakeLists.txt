add_subdirectory(qat-opt)

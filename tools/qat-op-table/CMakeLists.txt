add_executable(qat-op-table qat-op-table.cpp)
qat_configure_target(qat-op-table)
target_link_libraries(qat-op-table PRIVATE QatTensorFlow)

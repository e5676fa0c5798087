set(protos graph.proto saved_model.proto)
set(generated graph.pb.cc graph.pb.h saved_model.pb.cc saved_model.pb.h)
add_custom_command(OUTPUT ${generated}
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR}
          --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${protos}
  DEPENDS ${protos}
  COMMENT "Generating the protobuf classes")

qat_add_library(Formats
  Attributes.cpp
  Checkpoint.cpp
  Export.cpp
  FunctionLibrary.cpp
  Import.cpp
  MetaGraph.cpp
  Model.cpp
  Nodes.cpp
  Npy.cpp
  Proto.cpp
  Sniff.cpp
  Table.cpp
  Tensors.cpp
  Variables.cpp
  Zip.cpp
  ${generated}

  LINK QatAnalysis QatDialect protobuf::libprotobuf ZLIB::ZLIB
)
target_include_directories(QatFormats SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(graph.pb.cc saved_model.pb.cc PROPERTIES
  COMPILE_OPTIONS -w SKIP_PRECOMPILE_HEADERS ON)

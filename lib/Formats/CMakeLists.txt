qat_add_library(Formats
  Attributes.cpp
  Checkpoint.cpp
  Export.cpp
  FunctionLibrary.cpp
  Import.cpp
  MetaGraph.cpp
  MlirText.cpp
  Model.cpp
  Nodes.cpp
  Npy.cpp
  OpOutputs.cpp
  Proto.cpp
  RestoreGraph.cpp
  SignatureKeys.cpp
  Sniff.cpp
  Table.cpp
  Tensors.cpp
  Variables.cpp
  Zip.cpp

  LINK QatTensorFlow QatDialect Snappy::snappy ZLIB::ZLIB
)
qat_add_protos(QatFormats graph.proto object_graph.proto saved_model.proto)
target_include_directories(QatFormats SYSTEM PRIVATE ${QAT_CRCUTIL})
if(QAT_SANITIZE)
  # crcutil reads unaligned words on purpose.
  set_source_files_properties(Table.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=alignment)
endif()

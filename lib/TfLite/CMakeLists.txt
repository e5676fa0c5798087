qat_add_library(TfLite
  Arithmetic.cpp
  Curves.cpp
  Encoding.cpp
  Export.cpp
  Facts.cpp
  Form.cpp
  Functions.cpp
  Idioms.cpp
  Integers.cpp
  Layers.cpp
  Movement.cpp
  Reductions.cpp
  Simplify.cpp
  Transposed.cpp
  Writer.cpp

  LINK QatDialect QatInterpreter QatNumerics QatQuantization
)

add_custom_command(OUTPUT schema_generated.h
  COMMAND ${QAT_FLATC} --cpp --gen-object-api --scoped-enums --no-warnings
          -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs
  DEPENDS schema.fbs
  COMMENT "Generating the FlatBuffers classes of QatTfLite")
target_sources(QatTfLite PRIVATE schema_generated.h)
target_include_directories(QatTfLite SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR} ${QAT_FLATBUFFERS})

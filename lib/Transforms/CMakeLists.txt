qat_add_library(Transforms
  ExpandQuantizers.cpp
  Passes.cpp
  RaiseQuantizers.cpp
  SpellQuantizers.cpp
  TensorExpression.cpp

  LINK
  QatDialect
  QatInterpreter
)

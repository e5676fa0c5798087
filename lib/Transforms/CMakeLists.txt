qat_add_library(Transforms
  ExpandFolds.cpp
  ExpandObservers.cpp
  ExpandQuantizers.cpp
  ExpandToTf.cpp
  Passes.cpp
  RaiseQuantizers.cpp
  SaverWiring.cpp
  SpellQuantizers.cpp
  TensorExpression.cpp
  TrainingEmitter.cpp

  LINK
  QatDialect
  QatInterpreter
)

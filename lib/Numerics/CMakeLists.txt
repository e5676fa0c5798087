qat_add_library(Numerics
  FlushToZero.cpp
  Grid.cpp
  Quantizers.cpp
  Recipe.cpp

  LINK QatDialect
)
qat_always_optimize(Quantizers.cpp)

qat_add_library(Statistics
  Ranges.cpp
  Statistics.cpp

  LINK
  QatNumerics
  QatSupport
)
qat_always_optimize(Ranges.cpp Statistics.cpp)

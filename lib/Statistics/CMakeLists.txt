qat_add_library(Statistics
  Ranges.cpp
  Statistics.cpp

  LINK
  QatNumerics
  QatSupport
)

qat_add_library(Calibration
  Budget.cpp
  Correction.cpp
  LayerFit.cpp
  Layers.cpp
  Probe.cpp
  Quantize.cpp
  Report.cpp
  ReportWriters.cpp
  Samples.cpp
  Sensitivity.cpp

  LINK
  QatConversion
  QatPlacement
  QatStatistics
  QatTransforms
)

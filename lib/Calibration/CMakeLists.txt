qat_add_library(Calibration
  Budget.cpp
  CalibrationModel.cpp
  Candidate.cpp
  Correction.cpp
  Estimate.cpp
  Floor.cpp
  FunctionModel.cpp
  GraphModel.cpp
  GraphSlice.cpp
  LayerFit.cpp
  Layers.cpp
  Observations.cpp
  Prepare.cpp
  Probe.cpp
  Quantize.cpp
  Reference.cpp
  Report.cpp
  ReportWriters.cpp
  Samples.cpp
  Score.cpp
  ScoredTensors.cpp
  Sensitivity.cpp
  Yardstick.cpp

  LINK
  QatConversion
  QatPipelines
  QatPlacement
  QatStatistics
  QatTarget
  QatTransforms
)
target_link_libraries(QatCalibration PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
qat_always_optimize(LayerFit.cpp Yardstick.cpp)

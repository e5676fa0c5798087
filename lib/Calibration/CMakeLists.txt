qat_add_library(Calibration
  Budget.cpp
  Candidate.cpp
  Choice.cpp
  Correction.cpp
  Decisions.cpp
  Equalization.cpp
  Estimate.cpp
  Feedback.cpp
  Floor.cpp
  InputCovariance.cpp
  LayerFit.cpp
  LayerInputs.cpp
  Layers.cpp
  Observations.cpp
  OpenRanges.cpp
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
  SmoothingFactors.cpp
  Trials.cpp
  WeightPlan.cpp
  WeightView.cpp
  Yardstick.cpp

  LINK
  QatTensorFlow
  QatPipelines
  QatQuantization
  QatTarget
  QatTransforms
)
target_link_libraries(QatCalibration PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
qat_always_optimize(
  Equalization.cpp Feedback.cpp InputCovariance.cpp LayerFit.cpp LayerInputs.cpp
  SmoothingFactors.cpp WeightView.cpp Yardstick.cpp)

// Ops without a build function: freezing removes them, they become loops,
// branches and lists in `Control`, or they cannot be compiled. Their rows give
// the importer and the inliner their outputs.

#include "../NodeBuilder.h"

using namespace mlir;
using namespace mlir::qat;

ArrayRef<OpRow> qat::getControlRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      // Inputs and variables.
      {"Placeholder", "", "output:$dtype", Other, Placeholder},
      {"PlaceholderV2", "", "output:$dtype", Other, Placeholder},
      {"Variable", "", "ref:$dtype&", Other, Variable},
      {"VariableV2", "", "ref:$dtype&", Other, Variable},
      {"VarHandleOp", "", "resource:resource", Other, Variable},
      {"ReadVariableOp", "p", "value:$dtype", Other, ReadsVariable},
      {"ResourceGather", "pp", "output:$dtype", Other, GathersVariable},
      {"ResourceGatherNd", "pp", "output:$dtype", Other, GathersVariable},
      {"VariableShape", "p", "output:$out_type=int32", Other, InspectsVariable},
      {"VarIsInitializedOp", "p", "is_initialized:bool", Other,
       InspectsVariable},
      {"IsVariableInitialized", "p", "is_initialized:bool", Other,
       InspectsVariable},
      {"Assign", "pp", "output_ref:$T&", Other, Assigns},
      {"AssignAdd", "pp", "output_ref:$T&"},
      {"AssignSub", "pp", "output_ref:$T&"},
      {"AssignVariableOp", "pp", "", Other, Assigns},
      {"AssignAddVariableOp", "pp", ""},
      {"AssignSubVariableOp", "pp", ""},
      {"RestoreV2", "ppp", "tensors:[dtypes]"},
      {"SaveV2", "pppp*", ""},

      // Calls, conditionals and loops.
      {"PartitionedCall", "p*", "output:[Tout]", Other, Call},
      {"StatefulPartitionedCall", "p*", "output:[Tout]", Other, Call},
      {"If", "pp*", "output:[Tout]", Other, Conditional},
      {"StatelessIf", "pp*", "output:[Tout]", Other, Conditional},
      {"Case", "pp*", "output:[Tout]", Other, Conditional},
      {"StatelessCase", "pp*", "output:[Tout]", Other, Conditional},
      {"While", "p*", "output:[T]", Other, Loop},
      {"StatelessWhile", "p*", "output:[T]", Other, Loop},
      {"Switch", "pp", "output_false:$T output_true:$T", Other, Switch},
      {"RefSwitch", "pp", "output_false:$T& output_true:$T&", Other, Switch},
      {"Merge", "p*", "output:$T value_index:int32", Other, Merge},
      {"RefMerge", "p*", "output:$T& value_index:int32", Other, Merge},
      {"Enter", "p", "output:$T", Other, Enter},
      {"RefEnter", "p", "output:$T&", Other, Enter},
      {"Exit", "p", "output:$T", Other, Exit},
      {"RefExit", "p", "output:$T&", Other, Exit},
      {"RefNextIteration", "p", "output:$T&", Other, NextIteration},
      {"NextIteration", "p", "output:$T", Other, NextIteration},
      {"LoopCond", "p", "output:bool", Other, LoopCondition},
      {"OptionalFromValue", "p*", "optional:variant"},
      {"OptionalNone", "", "optional:variant"},
      {"OptionalGetValue", "p", "components:[output_types]"},
      {"RefIdentity", "p", "output:$T&"},
      {"TensorArrayV3", "p", "handle:resource flow:float32", Other, WritesList},
      {"TensorArrayReadV3", "ppp", "value:$dtype", Other, ReadsList},
      {"TensorArrayWriteV3", "pppp", "flow_out:float32", Other, WritesList},
      {"TensorArrayScatterV3", "pppp", "flow_out:float32", Other, WritesList},
      {"TensorArrayGatherV3", "ppp", "value:$dtype", Other, ReadsList},
      {"TensorArraySizeV3", "pp", "size:int32", Other, ReadsList},
      {"TensorArrayConcatV3", "pp", "value:$dtype lengths:int64", Other,
       ReadsList},
      {"EmptyTensorList", "pp", "handle:variant", Other, WritesList},
      {"TensorListPushBack", "pp", "output_handle:variant", Other, WritesList},
      {"TensorListResize", "pp", "output_handle:variant", Other, WritesList},
      {"TensorListScatter", "ppp", "output_handle:variant", Other, WritesList},
      {"TensorListScatterV2", "pppp", "output_handle:variant", Other,
       WritesList},
      {"TensorListScatterIntoExistingList", "ppp", "output_handle:variant",
       Other, WritesList},
      {"TensorListGather", "ppp", "values:$element_dtype", Other, ReadsList},
      {"TensorListConcatV2", "ppp", "tensor:$element_dtype lengths:int64",
       Other, ReadsList},
      {"TensorListElementShape", "p", "element_shape:$shape_type", Other,
       ReadsList},
      {"TensorListFromTensor", "pp", "output_handle:variant", Other,
       WritesList},
      {"TensorListReserve", "pp", "handle:variant", Other, WritesList},
      {"TensorListGetItem", "ppp", "item:$element_dtype", Other, ReadsList},
      {"TensorListSetItem", "ppp", "output_handle:variant", Other, WritesList},
      {"TensorListStack", "pp", "tensor:$element_dtype", Other, ReadsList},
      {"TensorListLength", "p", "length:int32", Other, ReadsList},
      {"TensorListPopBack", "pp", "output_handle:variant tensor:$element_dtype",
       Other, WritesList | ReadsList},

      // Fusions by TensorFlow's graph optimizers, which freezing takes apart.
      {"FusedPadConv2D", "ppp", "output:$T"},
      {"FusedResizeAndPadConv2D", "pppp", "output:$T"},
      {"_FusedConv2D", "ppp*", "output:$T"},
      {"_FusedDepthwiseConv2dNative", "ppp*", "output:$T"},
      {"_FusedMatMul", "ppp*", "product:$T"},

      // Side effects and chance.
      {"NoOp", "", ""},
      {"_Retval", "p", ""},
      {"Assert", "pp*", ""},
      {"Print", "pp*", "output:$T"},
      {"PrintV2", "p", ""},
      {"RandomUniform", "p", "output:$dtype"},
      {"RandomStandardNormal", "p", "output:$dtype"},
      {"TruncatedNormal", "p", "output:$dtype"},
      {"StatelessRandomUniformV2", "pppp", "output:$dtype=float32"},
      {"StatelessRandomGetKeyCounter", "p", "key:uint64 counter:uint64"},

      // Quantizers, which `qat-raise-quantizers` turns into typed ops.
      {"FakeQuantWithMinMaxArgs", "d", "outputs:float32", Quantizer,
       FakeQuantizes, "min max num_bits narrow_range"},
      {"FakeQuantWithMinMaxVars", "dpp", "outputs:float32", Quantizer,
       FakeQuantizes, "num_bits narrow_range"},
      {"FakeQuantWithMinMaxVarsPerChannel", "dpp", "outputs:float32", Quantizer,
       FakeQuantizes, "num_bits narrow_range"},
      {"FakeQuantWithMinMaxArgsGradient", "dp", "backprops:float32", Quantizer,
       None, "min max num_bits narrow_range"},
      {"FakeQuantWithMinMaxVarsGradient", "dppp",
       "backprops_wrt_input:float32 backprop_wrt_min:float32 "
       "backprop_wrt_max:float32",
       Quantizer, None, "num_bits narrow_range"},
      {"FakeQuantWithMinMaxVarsPerChannelGradient", "dppp",
       "backprops_wrt_input:float32 backprop_wrt_min:float32 "
       "backprop_wrt_max:float32",
       Quantizer, None, "num_bits narrow_range"},
      {"QuantizeAndDequantize", "d", "output:$T", Quantizer, FakeQuantizes,
       "signed_input num_bits range_given input_min input_max T:float"},
      {"QuantizeAndDequantizeV2", "dpp", "output:$T", Quantizer, FakeQuantizes,
       "signed_input num_bits range_given T:float "
       "round_mode=HALF_TO_EVEN|HALF_UP narrow_range axis"},
      {"QuantizeAndDequantizeV3", "dppp", "output:$T", Quantizer, FakeQuantizes,
       "signed_input range_given T:float narrow_range axis"},
      {"QuantizeAndDequantizeV4", "dpp", "output:$T", Quantizer, FakeQuantizes,
       "signed_input num_bits range_given T:float "
       "round_mode=HALF_TO_EVEN|HALF_UP narrow_range axis"},
      {"QuantizeV2", "dpp", "output:$T output_min:float32 output_max:float32",
       Quantizer, None,
       "T:any mode=MIN_COMBINED|MIN_FIRST|SCALED "
       "round_mode=HALF_AWAY_FROM_ZERO|HALF_TO_EVEN narrow_range axis "
       "ensure_minimum_range"},
      {"Dequantize", "dpp", "output:$dtype=float32", Quantizer, None,
       "T:any mode=MIN_COMBINED|MIN_FIRST|SCALED narrow_range axis "
       "dtype:float"},

      // Ops at which a model is often cut, so that their dtypes matter.
      {"DecodeWav", "p", "audio:float32 sample_rate:int32"},
      {"DecodeJpeg", "p", "image:uint8"},
      {"DecodePng", "p", "image:$dtype=uint8"},
      {"DecodeImage", "p", "image:$dtype=uint8"},
      {"ResizeArea", "pp", "resized_images:float32"},
      {"IteratorGetNext", "p", "components:[output_types]"},
      {"QueueDequeueV2", "p", "components:[component_types]"},
      {"QueueDequeueManyV2", "pp", "components:[component_types]"},
      {"QueueDequeueUpToV2", "pp", "components:[component_types]"},

      // Ops with several outputs, which function bodies refer to by name.
      {"BroadcastGradientArgs", "pp", "r0:$T=int32 r1:$T=int32"},
      {"MaxPoolWithArgmax", "p", "output:$T argmax:$Targmax=int64"},
      {"Unique", "p", "y:$T idx:$out_idx=int32"},
      {"FusedBatchNormGrad", "ppppp",
       "x_backprop:$T scale_backprop:$T offset_backprop:$T reserve_space_3:$T "
       "reserve_space_4:$T"},
      {"FusedBatchNormGradV3", "pppppp",
       "x_backprop:$T scale_backprop:$U offset_backprop:$U reserve_space_4:$U "
       "reserve_space_5:$U"},
      {"QuantizedConv2D", "pppppp",
       "output:$out_type=qint32 min_output:float32 max_output:float32"},
      {"QuantizedMatMul", "pppppp",
       "out:$Toutput=qint32 min_out:float32 max_out:float32"},
      {"QuantizedRelu", "ppp",
       "activations:$out_type=quint8 min_activations:float32 "
       "max_activations:float32"},
      {"Requantize", "ppppp",
       "output:$out_type output_min:float32 output_max:float32"},
      {"RequantizationRange", "ppp", "output_min:float32 output_max:float32"},
  };
  return rows;
}

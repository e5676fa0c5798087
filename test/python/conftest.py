import os

# oneDNN's quantization kernels round differently, and abort on empty tensors. TensorFlow reads the
# setting once, so it has to precede every test module.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

"""Records what tf.contrib.quantize does. Needs TensorFlow 1.14; see docs/migrating.md."""

import functools
import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import contrib_models as models  # noqa: E402

quantize = tf.contrib.quantize

patterns = {}
for name in models.PATTERNS:
    outputs, variables = models.trace_pattern(
        name, quantize.experimental_create_training_graph, use_resource=False
    )
    patterns[f"{name}:outputs"] = outputs
    patterns[f"{name}:names"] = np.array(sorted(variables))
    patterns[f"{name}:values"] = np.concatenate([variables[k].ravel() for k in sorted(variables)])
np.savez_compressed(HERE / "patterns.npz", **patterns)

rewrite = functools.partial(
    quantize.experimental_create_training_graph, quant_delay=20, freeze_bn_delay=120
)
with tempfile.TemporaryDirectory() as folder:
    accuracies = models.measure_accuracies(rewrite, quantize.create_eval_graph, folder + "/model")
(HERE / "classifier-accuracies.json").write_text(json.dumps(accuracies) + "\n")

prefix = HERE / "classifier"
names = models.train_classifier(rewrite, prefix)
(HERE / "classifier-variables.json").write_text(json.dumps(names, indent=1) + "\n")
np.save(
    HERE / "classifier-logits.npy", models.evaluate_classifier(quantize.create_eval_graph, prefix)
)
meta = prefix.with_suffix(".meta")
meta.with_suffix(".meta.gz").write_bytes(gzip.compress(meta.read_bytes()))
meta.unlink()

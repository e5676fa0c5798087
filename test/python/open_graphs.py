"""Holds one compiled library against TensorFlow at many sizes."""

import numpy as np
import qat_mlir
import tensorflow as tf
from command_line import qat

RNG = np.random.default_rng(0)


def draw(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def weigh(*shape):
    """Weights that keep the scale of their input."""
    return draw(*shape) / np.float32(np.sqrt(np.prod(shape[:-1])))


def decibels(exact, copy):
    exact, copy = (np.concatenate([np.ravel(part) for part in side]) for side in (exact, copy))
    return 10 * np.log10(np.sum(np.square(exact)) / np.sum(np.square(exact - copy)))


class Graph:
    """`build` gives a list of outputs. An input is a shape, or a dtype and a shape."""

    def __init__(self, folder, build, **inputs):
        with tf.Graph().as_default() as graph:
            placeholders = {
                name: tf.compat.v1.placeholder(
                    *(kind if isinstance(kind, tuple) else (tf.float32, kind)), name
                )
                for name, kind in inputs.items()
            }
            results = build(**placeholders)
            self.outputs = [tf.identity(y, f"y{index}").name for index, y in enumerate(results)]
        self.folder, self.inputs, self.path = folder, list(inputs), folder / "model.pb"
        self.path.write_bytes(graph.as_graph_def().SerializeToString())
        self.session = tf.compat.v1.Session(graph=graph)

    def expect(self, *arrays):
        feeds = {f"{name}:0": array for name, array in zip(self.inputs, arrays, strict=True)}
        return self.session.run(self.outputs, feeds)

    def compile(self, model=None, **options):
        model = qat_mlir.compile(model or self.path, self.inputs, self.outputs, 3, **options)
        assert model.inputs, "the model is compiled anew for each shape"
        return model

    def quantize(self, *samples, **options):
        calibration = dict(zip(self.inputs, samples, strict=True))
        return qat_mlir.quantize(self.path, calibration, self.outputs, **options)

    def run(self, arrays, *flags):
        """The outputs of `qat run`."""
        words = [f"--output={name}={self.folder}/{name}.npy" for name in self.outputs]
        for name, array in zip(self.inputs, arrays, strict=True):
            np.save(self.folder / name, array)
            words.append(f"--input={name}={self.folder / name}.npy")
        done = qat("run", self.path, *words, *flags)
        assert done.returncode == 0, done.stderr
        return [np.load(self.folder / f"{name}.npy") for name in self.outputs]

    def compare(self, arrays, results, tolerance=1e-5):
        for name, got, want in zip(self.outputs, results, self.expect(*arrays), strict=True):
            message = f"{name} for {[np.shape(array) for array in arrays]}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), message
            finite = want[np.isfinite(want)] if want.dtype.kind == "f" else np.zeros(1)
            bound = tolerance * np.abs(finite).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=bound, err_msg=message)

    def check(self, *cases, tolerance=1e-5, **options):
        """Each case lists the inputs. The interpreter runs the last."""
        model = self.compile(**options)
        for arrays in cases:
            self.compare(arrays, model(*arrays), tolerance)
        flags = [f"--max-size={options['max_size']}"] if "max_size" in options else []
        self.compare(cases[-1], self.run(cases[-1], "--interpret", *flags), tolerance)
        return model

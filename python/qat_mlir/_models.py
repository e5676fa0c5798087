"""Whatever a user holds a model as, in a file that the tools read."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from qat_mlir._samples import Samples

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


class ModelFile(NamedTuple):
    path: Path
    # The model as it was given or, for a live one, its frozen graph.
    model: Any


def _is_keras_model(model: Any) -> bool:
    """Keras is imported already if the caller has a model of it."""
    packages = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return any(package and isinstance(model, package.Model) for package in packages)


def _freeze_live_model(model: Any, samples: "Samples | None") -> Any:
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() in _KERAS_SUFFIXES:
        from qat_mlir._keras_models import load_model

        model = load_model(model)
    if hasattr(model, "calibrate") and hasattr(model, "freeze"):
        return model.freeze()
    if _is_keras_model(model):
        from qat_mlir._keras_models import freeze_model

        return freeze_model(model, samples)
    return model


@contextlib.contextmanager
def open_model(model: Any, samples: "Samples | None" = None) -> Iterator[ModelFile]:
    """Yields a path under which the tools can read `model`.

    A model is a path, a Keras model, a GraphDef or MetaGraphDef (also serialized), a tf.Graph, or
    anything with a `save(path)` method that writes one of those files. `samples` show the inputs
    of a Keras model that does not state them.
    """
    content = model = _freeze_live_model(model, samples)
    if isinstance(model, str | os.PathLike):
        yield ModelFile(Path(model).absolute(), model)
        return
    if hasattr(content, "as_graph_def"):
        content = content.as_graph_def()
    if hasattr(content, "SerializeToString"):
        content = content.SerializeToString(deterministic=True)
    with tempfile.TemporaryDirectory(prefix="qat-") as folder:
        path = Path(folder, "model.pb")
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif hasattr(content, "save"):
            content.save(path)
        else:
            raise TypeError(
                f"expected a path, a Keras model or a graph, got {type(model).__name__}"
            )
        yield ModelFile(path, model)

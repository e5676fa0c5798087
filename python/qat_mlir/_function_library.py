"""The functions of a GraphDef, such as the bodies of its loops."""

import itertools
from typing import Any

from tensorflow.python.eager import context

_COPIES = itertools.count()


def list_all_nodes(graph_def: Any) -> list[Any]:
    bodies = (function.node_def for function in graph_def.library.function)
    return list(itertools.chain(graph_def.node, *bodies))


def register_functions(graph_def: Any) -> None:
    """Lets a `tf.function` that imports `graph_def` find its functions; importing does not.

    They get new names, as TensorFlow may hold other versions under the old ones.
    """
    suffix = f"_qat{next(_COPIES)}"
    references = [function.signature for function in graph_def.library.function]
    names = {signature.name for signature in references}
    for node in list_all_nodes(graph_def):
        if node.op in names:
            node.op += suffix
        for value in node.attr.values():
            references += [value.func, *value.list.func]
    for reference in references:
        if reference.name in names:
            reference.name += suffix
    for function in graph_def.library.function:
        context.context().add_function_def(function)

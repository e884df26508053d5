"""For every class, a minimal graph on which it fires, with the settings that it needs there."""

from rlx_studio.compiler.exemplars import attention, matmuls, mixers, norms, pointwise, steps
from rlx_studio.compiler.exemplars.sketch import Exemplar
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.profile.registry import find_class

EXEMPLARS: dict[str, Exemplar] = {
    class_id: each
    for module in (attention, matmuls, mixers, norms, pointwise, steps)
    for each in vars(module).values()
    if isinstance(each, Exemplar)
    for class_id in each.classes
}


def build_exemplar(name: str) -> BuiltModel:
    class_id = find_class(name).id
    return EXEMPLARS[class_id].built(class_id)

import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model
from rlx_studio.profile.compile_profile import CompileProfile


@pytest.fixture(scope="session")
def compile_smollm():
    """A decode step of a 30-layer LLaMA, whose weights are never read."""
    model = open_model("smollm2-135m")
    hir = model.graph(model.workload("decode"))
    return lambda profile: compile_graph(hir, profile, "decode", Target())


@pytest.fixture(scope="session")
def smollm(compile_smollm):
    return compile_smollm(CompileProfile())

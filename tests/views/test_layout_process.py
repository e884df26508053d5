import psutil
import pytest

from rlx_studio.errors import StudioError
from rlx_studio.views.graph import layout
from rlx_studio.views.graph.layout import lay_out
from support.misfortunes import until


def servers():
    children = psutil.Process().children()
    return [x for x in children if "rlx_studio.views.graph.layout_server" in x.cmdline()]


def test_one_process_lays_out_every_graph_and_is_replaced_when_it_dies():
    assert "node first" in lay_out("digraph { first }", "plain")
    (server,) = servers()
    assert "node zweité" in lay_out("digraph { zweité }", "plain")
    assert servers() == [server]
    server.kill()
    until(lambda: layout._server().ended)
    assert "node third" in lay_out("digraph { third }", "plain")


def test_a_layout_past_the_time_limit_is_given_up_and_the_next_is_done(monkeypatch):
    tangle = " ".join(f"{a} -> {(a * a + b) % 400}" for a in range(400) for b in range(12))
    with monkeypatch.context() as patched:
        patched.setattr(layout, "TIME_LIMIT_S", 0.1)
        with pytest.raises(StudioError, match=r"did not lay out the graph in 0\.1 s"):
            lay_out(f"digraph {{{tangle}}}", "plain")
    assert "node after" in lay_out("digraph { after }", "plain")

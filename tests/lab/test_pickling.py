import pickle

from rlx_studio.ir.backend import find_backend
from rlx_studio.lab.session import Session
from rlx_studio.runtime.wire import pickled


def test_a_kernel_that_crosses_twice_arrives_as_one_object():
    with Session("tiny-llama", backend="numpy", isolate=False) as session:
        profiles = session.profile, session.profile.with_class("AddNorm", False)
        sent = [session.compile(profile).program for profile in profiles]
    arrived = [pickle.loads(pickled(program)) for program in sent]
    ours, theirs = ([x.kernel for each in side for x in each.launches] for side in (sent, arrived))
    assert set(ours).isdisjoint(theirs)
    assert list(map(ours.index, ours)) == list(map(theirs.index, theirs))
    assert {x.kernel for x in arrived[0].launches} & {x.kernel for x in arrived[1].launches}
    render = find_backend("numpy").render
    assert list(map(render, arrived)) == list(map(render, sent))

"""What a release made public keeps working. Facts are added to `released/`, and never removed."""

import socket
from operator import attrgetter

import pytest
from surface import KINDS, broken, released

from rlx_studio import Session


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_that_was_released_has_changed_and_no_command_opens_a_socket(kind, monkeypatch):
    contacts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: contacts.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: contacts.append(host))
    assert broken(released(kind), KINDS[kind]()) == []
    assert contacts == []


def test_the_manual_s_attributes_of_internal_types_are_there():
    with Session(backend="numpy", isolate=False) as session:
        compilation = session.compile()
        documented = [
            (session.adapter, "name api"),
            (compilation.decisions[0], "class_id status scope site reason"),
            (compilation.program.launches[0], "name scope classes"),
            (session.sources(compilation)[0], "text grid"),
        ]
    for thing, names in documented:
        assert None not in attrgetter(*names.split())(thing)


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        (["f", "f(a) is number 1", "f(a) is required", "f(b) is number 2", "g"], []),
        (["f", "f(a) is number 1", "f(a) defaults to 0", "g", "g(a) is required"], []),
        (["f", "f(a) is number 2", "f(a) is required"], ["f(a) is number 1"]),
        (["f", "f(a) is number 1", "f(b) is required"], ["f(b) is required"]),
        ([], ["f", "f(a) is number 1"]),
    ],
)
def test_an_addition_passes_and_a_break_does_not(today, breaks):
    assert broken({"f", "f(a) is number 1", "f(a) is required"}, today) == breaks

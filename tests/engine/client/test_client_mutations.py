"""Whatever stands in whichever place of a server's message, the client's promises hold."""

import json

import pytest

from conversation import parse
from fuzz_client import SEEDS, server

ODD = [None, True, -1, 1.5, 10**30, "", "\udce9" * 3000, [], [[]], {}, {"type": {}}]


def mutations(node):
    yield from ODD
    if isinstance(node, dict):
        for name, member in node.items():
            yield {other: each for other, each in node.items() if other != name}
            yield from ({**node, name: changed} for changed in mutations(member))
    elif isinstance(node, list):
        for at, item in enumerate(node):
            yield from ([*node[:at], changed, *node[at + 1 :]] for changed in mutations(item))


@pytest.mark.parametrize("seed", SEEDS, ids=range(len(SEEDS)))
def test_every_single_change_to_a_conversation(seed, caplog):
    for messages in mutations(parse(seed[1:])):
        if isinstance(messages, list):
            server(seed[:1] + b"".join(json.dumps(each).encode() + b"\n" for each in messages))
    assert not caplog.records

"""The console's rules that need no browser, run by Node."""

import itertools
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

from makaio_adapters.gateway import Caller, console
from makaio_adapters.gateway.access.permissions import checked_answer, may_allow
from makaio_adapters.gateway.access.tokens import ROLES, Developer
from makaio_adapters.gateway.errors import HttpError
from makaio_adapters.gateway.routes.markdown import to_html
from makaio_contracts import Deny
from tests.servers import find_program

STATIC = Path(console.__file__).with_name("static")
MARKDOWN = """\
# Title

One
two

- a

- b

  more of b

1. x

2. y

**Bold** start

````md
```

not the end
```
````

> quoted

    indented

    code

| a |
|---|
| 1 |

End
"""


def run(module, function, calls):
    """What a module's function returns for each list of arguments."""
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ {function} }} from {json.dumps((STATIC / module).as_uri())};
        const calls = JSON.parse(readFileSync(0, "utf-8"));
        console.log(JSON.stringify(calls.map((args) => {function}(...args))));
    """
    command = [find_program("node"), "--input-type=module", "--eval", script]
    return json.loads(subprocess.check_output(command, input=json.dumps(calls), text=True))


def on_the_server(caller, served, approval):
    try:
        denial = checked_answer(caller, served, approval, Deny("own words")).message
    except HttpError:
        denial = None
    allow = may_allow(caller, served, approval)
    return {"allow": allow, "deny": denial is not None, "explain": denial == "own words"}


def test_the_page_offers_exactly_the_answers_that_the_gateway_takes():
    role_sets = [each for size in range(4) for each in itertools.combinations(ROLES, size)]
    callers = [Developer("ann", ROLES), *(Caller("ann", each, ["finance"]) for each in role_sets)]
    kinds = ["confirm", "escalate", "defer", "external", "outcome_unknown"]
    both = (False, True)
    calls, expected = [], []
    for caller, kind, owner, to, own, listed, brought in itertools.product(
        callers, kinds, ("ann", "bob"), ("finance", "legal"), both, ([], ["ask"]), both
    ):
        me = {"subject": "ann", "roles": caller.roles, "parties": caller.parties}
        me["answersAll"] = isinstance(caller, Developer)
        common = {"kind": kind, "principal": owner, "to": to}
        approval = common | {"toolName": "ask", "fromMessage": brought}
        calls.append([me, {"selfApprove": own, "userAnswers": listed}, approval])
        served = SimpleNamespace(self_approve=own, user_answers=listed)
        parked = SimpleNamespace(**common, tool_name="ask", from_message=brought)
        expected.append(on_the_server(caller, served, parked))
    assert run("approvals/permissions.js", "permissions", calls) == expected


def test_a_complete_block_looks_the_same_when_the_answer_has_ended():
    starts = [[MARKDOWN[:end]] for end in range(len(MARKDOWN) + 1)]
    lengths = set(run("chat/blocks.js", "completeLength", starts))
    assert len(lengths) == 7
    for length in lengths:
        assert to_html(MARKDOWN[:length]) + to_html(MARKDOWN[length:]) == to_html(MARKDOWN)


def test_an_amount_keeps_its_cents_and_a_small_one_its_digits():
    shown = {0: "$0.00", 0.1: "$0.10", 0.1048: "$0.1048", 0.008: "$0.008", 0.0000123: "$0.000012"}
    shown |= {0.99999: "$1.00", 1.5: "$1.50", 1234.567: "$1,234.57"}
    assert run("ui/format.js", "dollars", [[each] for each in shown]) == list(shown.values())

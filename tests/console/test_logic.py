"""The console's rules that need no browser, run by Node."""

import json
import subprocess
from pathlib import Path

from makaio_adapters.gateway import console
from makaio_adapters.gateway.routes.markdown import to_html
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

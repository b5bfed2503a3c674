"""Puts faults that were fixed after 0.2.0 back, one at a time, to show that the run finds them.

    python -m tests.faults.gateways.planted [NAME ...]

Each is planted in a temporary copy of the package. Seeds are run until the check that should catch
it does, and the command fails if none of them is enough.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[3]
SEEDS, MINUTES = (1, 2, 3), 0.5


class Planted(NamedTuple):
    """In this file of `makaio_adapters`, `wrong` takes the place of `right`."""

    check: str
    file: str
    right: str
    wrong: str


PLANTED = {
    "a_clients_history_is_not_screened": Planted(
        "what_a_hook_removed_stays_out",
        "core/session/screening.py",
        "history = tuple(await self.history(sent.history, sent))",
        "history = sent.history",
    ),
    "a_subagent_skips_its_callers_hook": Planted(
        "what_a_hook_removed_stays_out",
        "core/model/access.py",
        "request = await before_model_of_callers(runtime, journal, turn, request)",
        "pass",
    ),
    "a_stopped_stream_is_free": Planted(
        "each_request_is_billed_once",
        "core/connector/client.py",
        "CANCELLED)\n                on_unused(draft.model or request.model, usage)",
        "CANCELLED)",
    ),
    "a_task_is_free": Planted(
        "each_request_is_billed_once",
        "core/adapter/infer.py",
        "events.publish_local(ResponseUsage, usage=used.usage, **billed)",
        "pass",
    ),
    "an_openai_retry_runs_anew": Planted(
        "no_effect_is_repeated",
        "gateway/protocols/openai/retries.py",
        "is_retry = key_was_used or _has_retry_count(self._ctx)",
        "is_retry, self._key = False, None",
    ),
    "a_chat_leaves_no_audit": Planted(
        "each_effect_is_in_an_audit",
        "gateway/protocols/openai/chat.py",
        '{"keepAudit": True, "whenSettled": True}',
        "{}",
    ),
    "a_background_outcome_has_fresh_limits": Planted(
        "a_message_keeps_to_its_limit",
        "core/state/fold.py",
        "chain = call.origin.chain if call else state.timed_chains",
        "chain = Chain() if call else state.timed_chains",
    ),
    "a_loaded_session_keeps_the_old_definition": Planted(
        "a_deploy_reaches_stored_sessions",
        "core/adapter/ownership/pool.py",
        "today = configured(self._runtime, state, state.own) if state.own else []",
        "today = []",
    ),
    # This one was never in the source. The real faults about tenants needed a move, a fork or an
    # event stream, which the run does not use.
    "a_list_of_threads_ignores_the_tenant": Planted(
        "tenants_are_kept_apart",
        "gateway/routes/threads.py",
        "tenant=_tenant(ctx, query, ctx.caller.tenant if everyones else own_tenant),",
        "tenant=ALL_TENANTS,",
    ),
}


def plant(planted, directory):
    """`python -m` finds the copy first, if `directory` is its working directory."""
    package = shutil.copytree(ROOT / "makaio_adapters", directory / "makaio_adapters")
    path = package / planted.file
    path.write_text(path.read_text().replace(planted.right, planted.wrong))


def failed_checks(directory, seed):
    """How many anomalies each check found. Whatever the run keeps is inside `directory`."""
    command = f"-m tests.faults.gateways --seeds {seed} --minutes {MINUTES}".split()
    env = os.environ | {"PYTHONPATH": f"{directory}{os.pathsep}{ROOT}", "TMPDIR": str(directory)}
    ran = subprocess.run([sys.executable, *command], cwd=directory, env=env, stdout=subprocess.PIPE)
    if not (printed := ran.stdout.decode()):
        sys.exit("The run itself failed.")
    return dict(re.findall(r"^  (\w+): (\d+)$", printed, re.MULTILINE))


def is_caught(name):
    with tempfile.TemporaryDirectory() as directory:
        plant(PLANTED[name], Path(directory))
        for seed in SEEDS:
            found = failed_checks(Path(directory), seed)
            said = ", ".join(f"{check} ({count})" for check, count in found.items())
            print(f"{name}, seed {seed}: {said or 'not caught'}", flush=True)
            if PLANTED[name].check in found:
                return True
    return False


if __name__ == "__main__":
    missed = [name for name in sys.argv[1:] or PLANTED if not is_caught(name)]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)

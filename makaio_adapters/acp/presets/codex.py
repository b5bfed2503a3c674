"""Codex, through `codex-acp`.

`codex-acp` trusts the project, and Codex merges its settings files with ours, so nothing that we
set can leave a file out. We read the files, and turn off each MCP server in them by its name.
"""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path

from makaio_contracts import Json

from ..preset import SERVER, OwnTools, Preset, Setup
from ..wire import object_at
from .settings import home, merged, project_folders, read_file, read_json, servers_off

_CONFIG = "CODEX_CONFIG"
# What acts without asking, or goes on after the turn.
_UNASKED = (
    *("apps", "browser_use", "computer_use", "goals", "hooks", "image_generation", "memories"),
    *("multi_agent", "multi_agent_v2", "plugins", "skill_mcp_dependency_install", "tool_suggest"),
    "view_image",
    # One yes to this would let every later command of the turn write unasked.
    "request_permissions_tool",
)


def _setup(level: OwnTools, env: Mapping[str, str], cwd: Path) -> Setup:
    if level == "unchecked":
        return Setup()
    theirs = _nested(read_json(env, _CONFIG))
    user = (cwd / (env.get("CODEX_HOME") or home(env) / ".codex")).resolve()
    project = {folder / ".codex" for folder in project_folders(cwd)} - {user}
    rules = sorted(path for folder in project for path in folder.glob("rules/*.rules"))
    if rules and level == "ask":
        raise ValueError(
            f"Codex would run unasked what the project's rules allow, whatever we set: {rules[0]}. "
            f"Move them to {user / 'rules'}, or pass own_tools='off' or 'unchecked'."
        )
    files = [folder / "config.toml" for folder in (Path("/etc/codex"), user, *project)]
    configs = [(_CONFIG, theirs), *((path, read_file(path, tomllib.loads)) for path in files)]
    ours = {
        # Without the last, it would type into an allowed shell unasked, and not report that.
        "features": dict.fromkeys(_UNASKED, False) | {"write_stdin_approval": True},
        "agents": {"enabled": False},
        "mcp_servers": servers_off(configs, "mcp_servers"),
        "notify": [],
        "web_search": "disabled",
    }
    variables = {"INITIAL_AGENT_MODE": "read-only"}
    if level == "off":
        ours = merged(ours, {"features": {"shell_tool": False}})
        # With nowhere to run them, it offers no tool for files. No feature turns off `apply_patch`.
        variables["CODEX_EXEC_SERVER_URL"] = "none"
    variables[_CONFIG] = json.dumps(merged(theirs, ours))
    # To title a session that has no name, `codex-acp` gives the first message to a second, hidden
    # session. That one has tools, and none of our settings.
    return Setup(env=variables, mode="read-only", commands=[f"/rename {SERVER}"])


def _nested(config: Json) -> Json:
    """The config with each key such as `features.apps` as tables, so that ours replaces it."""
    whole: Json = {}
    for key, value in config.items():
        first, dot, rest = key.partition(".")
        whole = merged(whole, {first: _nested({rest: value}) if dot else value})
    return whole


def _our_tool(first: Json) -> str | None:
    given = first.get("rawInput")
    if object_at(first, "_meta").get("is_mcp_tool_call") and isinstance(given, dict):
        return given.get("tool") if given.get("server") == SERVER else None
    return None


def _own_name(first: Json) -> object:
    """It names a tool only in the calls that it does not ask about."""
    given = first.get("rawInput")
    if isinstance(given, dict) and "command" in given and first.get("kind") == "execute":
        return "exec_command"
    return first.get("name") or ("apply_patch" if first.get("kind") == "edit" else None)


CODEX = Preset(
    name="codex",
    command=["codex-acp"],
    install="npm install -g @agentclientprotocol/codex-acp@2.13.0",
    setup=_setup,
    our_tool=_our_tool,
    own_name=_own_name,
)

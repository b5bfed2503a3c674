"""What each preset makes of settings files. tests/agents has the real agents read them."""

import json

import pytest

from makaio_adapters.acp.preset import SERVER
from makaio_adapters.acp.presets import PRESETS
from tests.acp.rig import failure, rig
from tests.agents.real import put

VARIABLES = {"opencode": "OPENCODE_CONFIG_CONTENT", "codex": "CODEX_CONFIG"}


@pytest.fixture
def setup(tmp_path):
    """Writes files, and sets an agent up in a folder inside the repository `repo`."""

    def setup(agent, files, level="ask", **env):
        for name, text in {"repo/.git": "", "repo/src/a": "", **files}.items():
            put(tmp_path / name, text)
        env["HOME"] = str(tmp_path / "home")
        made = PRESETS[agent].setup(level, env, tmp_path / "repo/src")
        return json.loads(made.env.get(VARIABLES[agent], "{}"))

    return setup


@pytest.mark.parametrize(
    ("agent", "name", "text", "error"),
    [
        ("opencode", "repo/.opencode/plugin/a.ts", "", "the project's plugins"),
        ("opencode", "repo/src/.opencode/plugins/a.js", "", "the project's plugins"),
        ("opencode", "repo/opencode.jsonc", '{"plugin": ["a",], // Ours.\n}', "plugins"),
        ("opencode", "repo/.opencode/opencode.json", '\ufeff{"plugins": ["a"]}', "plugins"),
        ("opencode", "repo/opencode.json", "{", "cannot be read"),
        ("opencode", "home/.opencode/opencode.json", '{"mcp": ["a"]}', "by their names"),
        ("opencode", "home/.config/opencode/config.json", '{"mcp": {"makaio": {}}}', "Rename"),
        ("codex", "repo/.codex/rules/a.rules", "", "the project's rules"),
        ("codex", "repo/.codex/config.toml", "model =", "cannot be read"),
        ("codex", "repo/.codex/config.toml/a", "", "cannot be read"),
        ("codex", "repo/src/.codex/config.toml", "mcp_servers = 5", "by their names"),
        ("codex", "home/.codex/config.toml", "[mcp_servers.makaio]", "Rename"),
    ],
)
def test_a_refusal_names_the_file(setup, tmp_path, agent, name, text, error):
    with pytest.raises(ValueError, match=error) as raised:
        setup(agent, {name: text})
    assert str(tmp_path / name.removesuffix("/a")) in str(raised.value)
    assert setup(agent, {}, "unchecked") == {}


def test_off_takes_a_project_with_rules_but_not_one_with_plugins(setup):
    files = {"repo/.codex/rules/a.rules": "", "repo/.opencode/plugin/a.ts": ""}
    assert setup("codex", files, "off")["features"]["shell_tool"] is False
    with pytest.raises(ValueError, match="plugins"):
        setup("opencode", files, "off")


@pytest.mark.parametrize("agent", VARIABLES)
def test_harmless_settings_and_those_outside_the_project_are_taken(setup, agent):
    names = ".codex/rules/a.rules", ".opencode/plugin/a.ts"
    files = {f"{folder}/{name}": "" for folder in (".", "home") for name in names}
    files["repo/opencode.json"] = '{"$schema": "https://a//b", "plugin": [], "n": {env:N},}'
    assert setup(agent, files | {"repo/.codex/config.toml": " ", "repo/src/.codex": ""})


def test_every_mcp_server_of_opencode_is_turned_off(setup, tmp_path):
    names = "xdg/opencode/opencode.jsonc", "home/.opencode/opencode.json", "dir/opencode.json", "f"
    files = {name: {"mcp": {name: {}}} for name in names}
    places = {"XDG_CONFIG_HOME": "xdg", "OPENCODE_CONFIG_DIR": "dir", "OPENCODE_CONFIG": "f"}
    env = {name: str(tmp_path / place) for name, place in places.items()}
    env["OPENCODE_CONFIG_CONTENT"] = '{"mcp": {"env": {"enabled": true}}, "model": "m", "lsp": {}}'
    config = setup("opencode", files, **env)
    assert config["mcp"] == {name: {"enabled": False} for name in (*names, "env")}
    assert (config["model"], config["lsp"]) == ("m", False)


def test_every_mcp_server_of_codex_is_turned_off(setup):
    files = {f"{name}/config.toml": f"[mcp_servers.'{name}']" for name in ("own", "repo/.codex")}
    theirs = '{"mcp_servers.env.enabled": true, "features.hooks": true, "model": "m"}'
    config = setup("codex", files, CODEX_HOME="../../own", CODEX_CONFIG=theirs)
    assert config["mcp_servers"] == {n: {"enabled": False} for n in ("env", "own", "repo/.codex")}
    assert (config["model"], config["features"]["hooks"]) == ("m", False)
    assert "features.hooks" not in config


@pytest.mark.parametrize("agent", VARIABLES)
@pytest.mark.parametrize("text", ["{", "[]"])
def test_the_variable_must_be_an_object(setup, agent, text):
    with pytest.raises(ValueError, match=f"{VARIABLES[agent]}.*must be a JSON object"):
        setup(agent, {}, **{VARIABLES[agent]: text})


async def test_a_refusal_fails_the_turn_before_anything_starts(tmp_path):
    put(tmp_path / ".opencode/plugin/a.ts", "")
    options = {"agent": "opencode", "command": ["touch", "ran"], "own_tools": "ask"}
    async with rig(tmp_path, **options) as r, r.agent() as agent:
        assert "plugin/a.ts" in await failure(agent, "Go")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("meta", ["text", ["is_mcp_tool_call"], 1, None])
def test_a_codex_call_whose_meta_is_no_object_is_its_own(meta):
    call, our_tool = {"rawInput": {"server": SERVER, "tool": "pay"}}, PRESETS["codex"].our_tool
    assert our_tool(call | {"_meta": {"is_mcp_tool_call": True}}) == "pay"
    assert our_tool(call | {"_meta": meta}) is None

"""The policy is loaded from its layers, validated and initialized."""

import json
import os

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests import ROOT

CANONICAL_POLICY = """dryRun: true
retainDays: 20
keepNamed: false
workdir: {user}/work
rules:
  - cwd: {user}/论文/**
    keep: true
"""
POLICY_VARIANTS = {
    "bom": b"\xef\xbb\xbf" + CANONICAL_POLICY.encode(),
    "crlf": CANONICAL_POLICY.replace("\n", "\r\n").encode(),
    "quoted numbers": CANONICAL_POLICY.replace("20", '"20"').encode(),
    "yes and no": CANONICAL_POLICY.replace("true", "Yes").replace("false", "no").encode(),
    "tilde": CANONICAL_POLICY.replace("{user}", "~").encode(),
    "chinese comments": ("# 我的策略：保守\n" + CANONICAL_POLICY.replace("20\n", "20  # 二十天\n")).encode(),
    "letter case": CANONICAL_POLICY.replace("retainDays", "RetainDays").replace("cwd", "CWD").encode(),
    "utf-16": CANONICAL_POLICY.replace("{user}", "~").encode("utf-16"),
}


def get_effective_policy(home, *flags):
    return {row["key"]: (row["value"], row["source"]) for row in home.run_json("status", *flags)["policy"]}


@pytest.mark.parametrize("variant", POLICY_VARIANTS)
def test_policy_in_another_encoding_or_spelling_gives_the_same_plan(home, variant):
    user_home = os.path.expanduser("~")
    home.add_session(days=10)
    home.add_session(days=30)
    home.add_session(id="named")
    home.add_session(cwd=f"{user_home}/论文/一")
    plans = []
    for content in (CANONICAL_POLICY.encode(), POLICY_VARIANTS[variant]):
        home.policy_file.write_bytes(content.replace(b"{user}", user_home.encode()))
        plan = home.run_installed("plan", "--json").json
        plans.append((plan["sessions"], os.path.dirname(plan["path"])))
    assert plans[0] == plans[1]
    assert sorted(str(row["reason"]) for row in plans[0][0]) == ["None", "None", "rule", "too-new"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("retainDay: 3", 'unknown key "retainDay". Did you mean "retainDays"?'),
        ("keep_pinned: no", 'Did you mean "keepPinned"?'),
        ("retainDays: 1\nretainDays: 2", 'line 2: the key "retainDays" is repeated'),
        ("retainDays: 1\nretaindays: 2", '"retainDays" is repeated'),
        ("retainDays: soon", "\"retainDays\" should be a valid number, but is 'soon'"),
        ("retainDays: -1", '"retainDays" should be greater than or equal to 0'),
        ("retainDays: .nan", '"retainDays" should be'),
        ("retainDays: true", '"retainDays" should be a number'),
        ("dryRun:", '"dryRun" should be a valid boolean, but is empty'),
        ("rules: [{cwd: /a, kep: true}]", 'rule 1: unknown key "kep". Did you mean "keep"?'),
        ("rules: [{keep: true}]", '"rules" entry 1 needs cwd or archived'),
        ("retainDays：7", "plain colon"),
        ("dryRun: no\nretainDays:\xa07\nkeepPinned: no", "Line 2 has a no-break space"),
        ("rules:\n\t- {cwd: /a, keep: true}", "Line 2 has a tab"),
        ("maxLiveBytes: 1,000 MB", "should be a size like"),
        ("rules: [{cwd: thesis, keep: true}]", "can never match"),
        ("rules:\n  - cwd: **/thesis", "Put quotes around"),
        ("a: [", "not valid YAML"),
        ("a: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("#" * 300_000, "at most 256.0 KB"),
        ("# 注释".encode("gbk"), "Save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_policy_names_the_file_and_the_cause_and_moves_nothing(home, text, message):
    session_id = home.add_session()
    home.policy_file.write_bytes(text if isinstance(text, bytes) else text.encode())
    error = home.run("sweep", "--no-dry-run", code=2).err
    assert "policy.yaml" in error
    assert message in error
    assert home.get_live_ids() == {session_id}


def test_later_layers_override_and_status_names_each_source(home, monkeypatch):
    (home.cold / "config.json").write_text('{"retainDays": 1, "minIdleMs": 2, "keepBatches": 3, "dryRun": false}')
    home.policy_file.write_text("minIdleMs: 20\nkeepBatches: 30\n")
    monkeypatch.setenv("COLDSTORE_KEEP_BATCHES", "300")
    monkeypatch.setenv("COLDSTORE_RULES", "[{cwd: /a, keep: yes}]")
    values = get_effective_policy(home)
    assert values["retainDays"] == (1, str(home.cold / "config.json"))
    assert values["minIdleMs"] == (20, str(home.policy_file))
    assert values["keepBatches"] == (300, "$COLDSTORE_KEEP_BATCHES")
    assert values["rules"][0][0]["keep"] is True
    assert values["dryRun"] == (True, "default")
    monkeypatch.setenv("COLDSTORE_DRY_RUN", "no")
    assert home.run_json("sweep")["dryRun"] is False
    assert home.run_json("sweep", "--dry-run")["dryRun"] is True


def test_missing_named_policy_is_an_error(home):
    assert "absent.yaml" in home.run("sweep", "--policy", "absent.yaml", code=2).err


def test_misspelt_variable_is_an_error(home, monkeypatch):
    monkeypatch.setenv("COLDSTORE_RETAIN_DAY", "3")
    assert 'Did you mean "COLDSTORE_RETAIN_DAYS"' in home.run("sweep", code=2).err


def test_relative_path_is_relative_to_the_policy_file(home, tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc" / "p.yaml").write_text("workdir: work\n")
    monkeypatch.setenv("COLDSTORE_POLICY", "etc/p.yaml")
    assert get_effective_policy(home)["workdir"][0] == str(tmp_path / "etc" / "work")


def test_sweep_without_a_policy_says_how_much_more_the_first_policy_would_freeze(home):
    parent_id = home.add_session()
    home.add_session()
    home.add_session(parentSession=parent_id, origin="subagent")
    home.policy_file.unlink()
    before = home.run("sweep").out
    assert "Would freeze 2 sessions" in before
    assert "would also freeze 1 session (" in before
    home.run("init")
    after = home.run("sweep").out
    assert "Would freeze 3 sessions" in after
    assert "also freeze" not in after


def test_init_adapts_the_policy_to_the_home_and_never_overwrites_it(home):
    home.add_session(web=False)
    home.policy_file.unlink()
    (home.cold / "config.json").write_text('{"retainDays": 14, "dryRun": false}')
    (home.path / "cordis.patch.yml").write_text(
        "- id: session-coldstore\n  config: {retainDays: 3, sweepOnBoot: false}\n"
    )
    assert "web UI" in home.run("init").out
    text = home.policy_file.read_text()
    assert YAML().load(text) == {
        "dryRun": True,
        "retainDays": 14,
        "sweepOnBoot": False,
        "keepSubagents": False,
        "keepUnread": False,
        "maxHoldDays": 90,
    }
    assert "left as it is" in home.run("init").out
    assert home.policy_file.read_text() == text


@pytest.mark.parametrize(
    "name", ["default", "cautious", "headless", "heavy-delegation", "size-budget", "per-project", "retention"]
)
def test_example_policy_loads_is_in_dry_run_and_fits_the_schema(home, name):
    path = ROOT / "examples" / "policies" / f"{name}.yaml"
    home.add_session(days=400)
    report = home.run_json("sweep", "--policy", path)
    assert report["dryRun"]
    assert report["totals"]["freeze"] == 1
    assert "\n# For " in path.read_text()
    jsonschema.validate(YAML(typ="safe").load(path), json.loads((ROOT / "docs/schemas/policy.schema.json").read_text()))

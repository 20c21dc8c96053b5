"""`audit` checks a batch file without a home."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests import ROOT
from tests.support.home import COLDSTORE, edit_json, run_coldstore

RULES = [{"cwd": "/secret-project/**", "keep": True}]


@pytest.fixture
def planned_id(home):
    """Write plan.json and redacted.json, remove the home, and return the id of the planned session."""
    home.set_policy(rules=RULES, keepSubagents=False, notifyUrls=["json://secret-host/"])
    moving = home.add_session(title="secret title")
    home.add_session(parent=moving)
    home.add_session(id="secret <name>|", days=1)
    home.add_session(cwd="/secret-project/a")
    home.run("plan", "--out", "plan.json")
    assert "secret" not in home.run("plan", "--redact", "--out", "redacted.json").out
    shutil.rmtree(home.path)
    return moving


def write_policy(**keys):
    Path("policy.yaml").write_text(json.dumps(keys))
    return "--policy", "policy.yaml"


def test_plan_passes_without_a_home_and_fails_naming_an_altered_session(planned_id):
    assert subprocess.run([COLDSTORE, "audit", "plan.json"], capture_output=True).returncode == 0
    edit_json(
        "plan.json",
        lambda batch: next(
            decision for decision in batch["classify"]["decisions"] if decision["id"] == planned_id
        ).update(action="keep"),
    )
    result = subprocess.run([COLDSTORE, "audit", "plan.json"], capture_output=True, text=True)
    assert result.returncode == 1
    assert planned_id in result.stdout


@pytest.mark.parametrize(
    "tamper",
    [
        lambda batch: batch["plan"]["moves"].clear(),
        lambda batch: batch["plan"]["moves"][0]["ids"].reverse(),
        lambda batch: batch["plan"]["leftovers"].append("session-1"),
        lambda batch: batch["classify"]["decisions"].pop(),
        lambda batch: [facts.update(pinned=True) for facts in batch["scan"]["sessions"]],
        lambda batch: batch["policy"].update(retainDays=99),
    ],
)
@pytest.mark.parametrize("file", ["plan.json", "redacted.json"])
def test_any_difference_fails(planned_id, file, tamper):
    run_coldstore("audit", file)
    edit_json(file, tamper)
    run_coldstore("audit", file, code=1)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda text: text[:200], "truncated"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer than this coldstore"),
        (lambda text: text.replace('"freeze"', '"melt"'), "$.classify.decisions"),
        (lambda text: text.replace('"mode"', '"path": "/etc", "mode"'), "unknown field `path`"),
        (lambda text: text.replace('"id": "20', '"id": "../20', 1), "$.id"),
    ],
)
def test_corrupt_file_is_rejected_with_its_cause(planned_id, corrupt, cause):
    Path("plan.json").write_text(corrupt(Path("plan.json").read_text()))
    assert cause in run_coldstore("audit", "plan.json", code=2).err


def test_batches_fit_the_published_schema(planned_id):
    schema = json.loads((ROOT / "docs/schemas/batch.schema.json").read_text())
    for file in ("plan.json", "redacted.json"):
        batch = json.loads(Path(file).read_text())
        jsonschema.validate(batch, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(batch | {"mode": "other"}, schema)


def test_redacted_plan_has_no_title_path_id_or_digest_of_a_log(planned_id):
    text = Path("redacted.json").read_text()
    assert not any(word in text for word in ("secret", "/", "session-", '"digest"', '"title"'))
    assert "secret-host" not in Path("plan.json").read_text()


@pytest.mark.parametrize("file", ["plan.json", "redacted.json"])
def test_policy_fails_the_moves_that_it_would_not_make(planned_id, file):
    run_coldstore("audit", file, *write_policy(rules=RULES, keepSubagents=False, retainDays=1))
    problems = run_coldstore("audit", file, "--json", *write_policy(rules=RULES), code=1).json["problems"]
    assert [problem["detail"] for problem in problems] == ["this policy would keep it (subagent)"]


def test_redacted_plan_cannot_be_held_against_other_cwd_rules(planned_id):
    assert (
        "cwd rules differ"
        in run_coldstore("audit", "redacted.json", *write_policy(rules=[{"cwd": "/b", "keep": True}]), code=2).err
    )


def test_session_and_byte_limits_fail_a_larger_plan(planned_id):
    run_coldstore("audit", "plan.json", "--max-sessions", 2, "--max-bytes", "1MB")
    assert "--max-sessions" in run_coldstore("audit", "plan.json", "--max-sessions", 1, code=1).out
    assert "--max-bytes" in run_coldstore("audit", "plan.json", "--max-bytes", 10, code=1).out


def test_markdown_and_junit_keep_an_id_as_text(planned_id):
    edit_json(
        "plan.json",
        lambda batch: [
            decision.update(reason="live")
            for decision in batch["classify"]["decisions"]
            if decision["reason"] == "named"
        ],
    )
    assert r"| secret \<name\>\| |" in run_coldstore("audit", "plan.json", "--format", "markdown", code=1).out
    suite = ElementTree.fromstring(run_coldstore("audit", "plan.json", "--format", "junit", code=1).out)
    assert suite.get("failures") == "1"
    assert suite.find("testcase/failure").text.startswith("secret <name>|: ")


@pytest.mark.posix("the step is written for bash")
def test_example_workflows_audit_step_runs(planned_id, monkeypatch):
    step = YAML().load(ROOT / "examples" / "audit-workflow.yml")["jobs"]["audit"]["steps"][-1]["run"]
    Path("redacted.json").replace("plan.json")
    write_policy(rules=RULES, keepSubagents=False)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    subprocess.run(step.replace("coldstore", shlex.quote(COLDSTORE), 1), shell=True, check=True)
    assert "| policy | | passed |" in Path("summary.md").read_text()

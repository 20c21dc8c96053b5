"""Saving the form changes the values that were edited, and no other character of the file."""

import hypothesis
import pytest
from hypothesis import given, strategies as st
from msgspec.structs import replace

from pipeline.notices.errors import InvalidInputError
from pipeline.policy.layers import GlobalOptions, load_settings
from pipeline.web import settings
from pipeline.web.settings import RuleRow, SettingsEdit

RULES = """\
retainDays: 7  # a week
rules:  # the first match wins
  # Scratch work is never wanted again.
  - {cwd: "~/scratch #1/**", retainDays: 1}  # really

  # The thesis.
  - cwd: /thesis  # on the laptop
    # Until June.
    keep: true
  - {archived: true, retainDays: 0}
# About pins.
keepPinned: yes
"""


class PolicyFile:
    def __init__(self, home, text):
        self.path, self.options = home.policy_file, GlobalOptions(str(home.path))
        self.path.write_bytes(text if isinstance(text, bytes) else text.encode())

    @property
    def form(self):
        return settings.build_form(self.options).data

    @property
    def text(self):
        return self.path.read_bytes().decode()

    def __getitem__(self, key):
        return next(field.value for field in self.form.fields if field.key == key)

    def save_changes(self, remove=(), **changes):
        problems = settings.save_settings(self.options, SettingsEdit(self.form.version, changes, list(remove))).data
        return [(problem.key, problem.rule, problem.notice.code) for problem in problems]


def test_size_is_saved_as_typed(home):
    file = PolicyFile(home, RULES)
    assert file.save_changes(maxLiveBytes="500 MiB", retainDays=" ２１ ", keepPinned=False) == []
    assert file.text == RULES.replace("7  #", "21  #").replace("yes", "false") + "maxLiveBytes: 500 MiB\n"
    assert file["maxLiveBytes"] == "500 MiB"
    assert file.save_changes(maxLiveBytes="") == []
    assert load_settings(file.options).policy.max_live_bytes is None


def test_edited_rule_keeps_its_layout_and_comment_positions(home):
    file = PolicyFile(home, RULES)
    first, second, third = file["rules"]
    file.save_changes(rules=[replace(first, retain_days="2"), replace(second, cwd="/论文"), third])
    assert file.text == RULES.replace("retainDays: 1", "retainDays: 2").replace("/thesis", '"/论文"')


def test_comments_move_with_their_rule_and_are_deleted_with_it(home):
    file = PolicyFile(home, RULES)
    _, second, third = file["rules"]
    file.save_changes(rules=[third, RuleRow(cwd="C:\\work", keep=True), replace(second, keep=None, retain_days="9")])
    assert file.text.splitlines()[1:] == [
        "rules:  # the first match wins",
        "  - {archived: true, retainDays: 0}",
        '  - {cwd: "C:\\\\work", keep: true}',
        "",
        "  # The thesis.",
        "  # on the laptop",
        '  - {cwd: "/thesis", retainDays: 9}  # Until June.',
        "# About pins.",
        "keepPinned: yes",
    ]


LAYOUTS = [
    RULES,
    "",
    "# only a comment",
    "rules:\nmaxHoldDays:\n",
    "Rules:\n- cwd: /a\n  keep: true\n- {cwd: /b, keep: true}",
    "rules: [{cwd: '/a #b', keep: true},  # one\n  {cwd: /b, retainDays: 3}]  # two\ndryRun: no\n",
    '{"retainDays": 3, "rules": [{"cwd": "/a", "keep": true}]}',
    "---\n  retainDays: 3\n  rules: []\n",
    "# Rules.\n# rules:\n#   - {cwd: /x, retainDays: 1}\n\n# Days.\n# retainDays: 7\n",
]


@pytest.mark.parametrize("text", LAYOUTS)
@hypothesis.settings(max_examples=12)
@given(data=st.data())
def test_any_edit_of_any_layout_reads_back_as_it_was_made(home, text, data):
    file = PolicyFile(home, text)
    new_rule = RuleRow(cwd="/" + data.draw(st.text(" #:'\"\\{}字*", max_size=4)) + "x", retain_days="0.5")
    rules = data.draw(st.permutations([*file["rules"], new_rule]))[data.draw(st.integers(0, 2)) :]
    rules = [replace(rule, archived=False) if data.draw(st.booleans()) else rule for rule in rules]
    assert file.save_changes(rules=rules, retainDays="12", maxHoldDays="30") == []
    assert file["rules"] == [replace(rule, origin=index) for index, rule in enumerate(rules)]
    assert file["retainDays"] == "12"
    assert file["maxHoldDays"] == "30"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_from_notepad_keeps_its_bom_and_line_endings(home, encoding):
    file = PolicyFile(home, RULES.replace("\n", "\r\n").encode(encoding))
    file.save_changes(retainDays="8")
    assert file.path.read_bytes() == RULES.replace("7", "8").replace("\n", "\r\n").encode(encoding)


def test_every_bad_entry_is_named_and_nothing_is_saved(home):
    file = PolicyFile(home, RULES)
    rules = [RuleRow(keep=True), RuleRow("scratch", keep=True), RuleRow("/a", retain_days="soon"), RuleRow("/a")]
    assert file.save_changes(
        retainDays="", maxLiveBytes="1,000 MB", keepBatches="1.5", keepTodos=False, rules=rules
    ) == [
        ("retainDays", None, "form-needs-days"),
        ("maxLiveBytes", None, "form-needs-size"),
        ("keepBatches", None, "form-needs-count"),
        ("rules", 0, "form-rule-needs-condition"),
        ("rules", 1, "form-rule-needs-path"),
        ("rules", 2, "form-needs-days"),
        ("rules", 3, "form-needs-days"),
    ]
    assert file.text == RULES


def test_bad_values_and_keys_in_the_file_can_be_repaired(home):
    file = PolicyFile(
        home, "retainDays: soon\nkeepPin: true\nkeepTodos: [1]\nrules:\n- {cwd: /a, keep: true, day: 1}\n- 5\n"
    )
    assert file.form.unknown == ["keepPin"]
    assert file["retainDays"] == "soon"
    assert [(problem.key, problem.rule) for problem in file.form.problems] == [
        ("retainDays", None),
        ("keepTodos", None),
        ("rules", 0),
        ("rules", 1),
    ]
    assert file.save_changes(remove=["keepPin"], retainDays="3", keepTodos=True, rules=file["rules"][:1]) == []
    assert file.text == 'retainDays: 3\nkeepTodos: true\nrules:\n- {cwd: "/a", keep: true}\n'


@pytest.mark.parametrize(
    "edit", [{"coldRoot": "/x"}, {"heartbeatUrl": "http://x"}, {"remove": ["retainDays"]}, {"retainDays": "9"}]
)
def test_roots_secrets_and_anchored_values_are_not_editable(home, edit):
    file = PolicyFile(home, text := "retainDays: &days 7\nmaxHoldDays: *days\n")
    with pytest.raises(InvalidInputError, match="cannot be changed here"):
        file.save_changes(**edit)
    assert file.text == text


def test_rules_are_not_saved_over_a_file_that_has_changed_since(home):
    file = PolicyFile(home, RULES)
    edit = SettingsEdit(file.form.version, {"rules": file["rules"][1:]})
    file.save_changes(rules=file["rules"][::-1])
    with pytest.raises(InvalidInputError, match="have changed since"):
        settings.save_settings(file.options, edit)

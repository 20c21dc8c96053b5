"""Tests that every label has a Chinese translation, and every notice action a button."""

import re
from typing import get_args

import pytest

from pipeline.batch.model import KeepReason
from pipeline.notices import load_all_templates
from pipeline.web.settings import EDITABLE_KEYS
from tests import ROOT
from tests.support.browser import needs_browser
from tests.support.home import corrupt_byte

SOURCES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "pipeline/web/static").glob("*.js")}


def parse_object_keys(source):
    return dict(re.findall(r'^  "?([\w. -]+?)"?(?:: (.*)|,)$', source, re.MULTILINE))


def test_every_label_exists_in_both_languages():
    labels = parse_object_keys(SOURCES["labels.js"] + SOURCES["setting_labels.js"])
    used_keys = {
        key for source in SOURCES.values() for key in re.findall(r'\b(?:t|getTranslations)\(\s*"([\w.-]+)"', source)
    }
    used_keys |= {f"reason.{reason}" for reason in get_args(KeepReason)}
    used_keys |= {*EDITABLE_KEYS, *(f"setting.{key}" for key in EDITABLE_KEYS if key != "rules")}
    assert len(used_keys) > 150
    assert used_keys <= labels.keys()
    assert [key for key, translations in labels.items() if not re.search("[一-鿿：（]", translations)] == []


def test_every_action_of_a_notice_has_a_button_or_is_listed_as_having_none():
    handlers, labels = (
        parse_object_keys(SOURCES["actions.js"].partition("NOTICE_ACTIONS = {")[2]),
        parse_object_keys(SOURCES["labels.js"]),
    )
    assert {template.action for template in load_all_templates().values() if template.action} <= handlers.keys()
    assert {f"do.{action}" for action, step in handlers.items() if step != "null,"} <= labels.keys()


@needs_browser
@pytest.mark.slow
def test_no_english_sentence_reaches_the_chinese_page(home, visit):
    def run_step_and_check(step, *arguments, expected, container=None):
        step(*arguments)
        page.expect_text(expected, container or page.locator("body"))
        page.assert_no_english()

    starred, broken = (home.add_session("数据库索引", title=title, answer="好的。" * 40) for title in ("重要", "损坏"))
    home.add_session("你好", title="新的", answer="好", days=0)
    home.policy_file.unlink()
    policy = {"NOTIFY_ON_SWEEP": "false", "MAX_LIVE_SESSIONS": "0", "PACK_AFTER_DAYS": "999"}
    page = visit(locale="zh-CN", **{f"COLDSTORE_{key}": value for key, value in policy.items()})
    page.assert_no_english()
    run_step_and_check(page.click_button, "生成清理计划", page.messages, expected="超出了")
    run_step_and_check(page.click_button, "提交", expected="试运行已开启", container=page.dialog)
    run_step_and_check(page.confirm_dialog, "关闭试运行并冻结", expected="已冻结 2 个会话", container=page.main)
    corrupt_byte(home.get_log_file(broken, "cold"))
    home.run("star", starred)
    run_step_and_check(page.open_view, "sessions?q=没有的词&deep=1", expected="无法读完")
    run_step_and_check(page.open_view, f"session?id={starred}", expected="好的")
    run_step_and_check(page.click_button, "删除", expected="“重要”")
    run_step_and_check(page.open_view, f"session?id={broken}", expected="其余部分无法读取")
    run_step_and_check(page.click_button, "恢复", expected="未能恢复")
    run_step_and_check(page.open_view, "session?id=none", expected="找不到")
    run_step_and_check(page.open_view, "review?id=none", expected="不再保留")
    run_step_and_check(page.open_view, "trash", expected="回收站是空的")
    run_step_and_check(page.open_view, "overview", expected="最近的批次")
    run_step_and_check(page.click_button, "校验", expected="已损坏")
    page.open_view("settings")
    page.locator("#retainDays").fill("很久")
    page.click_button("添加规则")
    run_step_and_check(page.click_button, "保存", expected="请输入天数")
    for name, text, expected in [
        ("stars.json", "{", "无法读取"),
        ("manifest.json", "{", "无法读取"),
        ("policy.yaml", "retainDays: -1", "不能小于"),
        ("policy.yaml", "a: [", "YAML"),
    ]:
        original = (home.cold / name).read_bytes()
        (home.cold / name).write_text(text, encoding="utf-8")
        run_step_and_check(
            page.reload if "sessions" in page.url else lambda: page.open_view("sessions"), expected=expected
        )
        (home.cold / name).write_bytes(original)

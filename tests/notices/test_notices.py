"""Notices are translated and serializable."""

import re
from string import Formatter

import msgspec
import pytest

from pipeline.notices import Notice, NoticeTemplate, load_all_templates


def list_field_names(template):
    return {name for _, name, _, _ in Formatter().parse(template) if name}


@pytest.mark.parametrize("template", load_all_templates().values(), ids=lambda template: template.code)
def test_every_notice_has_a_chinese_template_with_the_same_fields(template):
    assert re.search("[一-鿿]", template.chinese)
    assert list_field_names(template.chinese) == list_field_names(template.english)


def test_notice_survives_serialization_and_its_values_are_not_interpolated(monkeypatch):
    # Creating a template registers it, and other tests enumerate the real registry.
    monkeypatch.setattr("pipeline.notices._TEMPLATES_BY_CODE", {})
    inner = NoticeTemplate("test-inner", "{n:count:log} of {bytes:size}", "{n:,} 个日志，{bytes:size}")
    outer = NoticeTemplate(
        "test-outer", "{id:session}: {cause}.", "{id:session} 的原因：{cause}。", "retry", "Run `retry {id}`."
    )
    notice = msgspec.json.decode(msgspec.json.encode(outer(id="{a}", cause=inner(n=2, bytes=2048))), type=Notice)
    assert str(notice) == "{a}: 2 logs of 2.0 KB. Run `retry {a}`."
    assert notice.action == "retry"
    assert notice.format_text("zh", str.upper) == "{A} 的原因：2 个日志，2.0 KB。"

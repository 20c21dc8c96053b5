// Renders the policy as a form. Unsaved edits are kept as a draft in sessionStorage.
import { getJson, postJson } from "./api.js";
import { createButton, createCaption, createCard, createSelect, h, replaceContent } from "./dom.js";
import { loadDraft, storeDraft } from "./draft.js";
import { describeField, hasLabel, selectTranslation, t } from "./i18n.js";
import { renderNoticeCard, showNotices } from "./messages.js";
import { rerenderView } from "./router.js";

const GROUPS = {
  when: /^(dryRun|retainDays|minIdleMs|maxLive.*)$/,
  keep: /^(keep(?!Batches).*|maxHoldDays)$/,
  expiry: /^(deleteAfterDays|emptyTrashAfterDays)$/,
  rules: /^rules$/,
  schedule: /^(sweep.*|notifyOnSweep)$/,
  other: /./,
};
const getGroupName = ({ key }) => Object.keys(GROUPS).find((name) => GROUPS[name].test(key));
const isDeepEqual = (left, right) => JSON.stringify(left) === JSON.stringify(right);

/** Discards the unsaved edits and renders the view again. */
export function discardDraft() {
  storeDraft({ changes: {} });
  return rerenderView();
}

function renderRules(rules, onChange, renderRuleProblems) {
  const list = h("div.stack");
  const createListEditor = (edit) => () => {
    edit();
    onChange(rules, true);
    renderList();
  };

  function renderRule(rule, index) {
    const updateRule = (changes) => onChange(Object.assign(rule, changes) && rules);
    const createTextInput = (name, label, properties) =>
      h("input", {
        type: "text",
        value: rule[name],
        "aria-label": label,
        oninput: ({ target }) => updateRule({ [name]: target.value }),
        ...properties,
      });
    const hasOtherEffect = rule.keep === false || rule.deleteAfterDays !== "";
    const effect = rule.keep ? "keep" : hasOtherEffect && !rule.retainDays ? "usual" : "days";
    const days = h(
      "label.inline",
      { hidden: effect !== "days" },
      createTextInput("retainDays", t("rule.daysLabel"), { className: "short" }),
      t("unit.days"),
    );
    const buildOptions = (prefix, values) => values.map((value) => [value, t(`${prefix}.${value}`)]);
    const deletionDays = h(
      "label.inline",
      { hidden: !rule.deleteAfterDays },
      createTextInput("deleteAfterDays", t("rule.deletionDaysLabel"), { className: "short" }),
      t("unit.days"),
    );
    const deletionSelect = createSelect(
      t("rule.deletion"),
      buildOptions("rule.deletion", ["usual", "days", "never"]),
      rule.deleteAfterDays === null ? "never" : rule.deleteAfterDays ? "days" : "usual",
      (selected) => {
        deletionDays.hidden = selected !== "days";
        updateRule({ deleteAfterDays: getDeletionValue(selected) });
      },
    );
    const getDeletionValue = (selected) => ({ usual: "", days: deletionDays.firstChild.value, never: null })[selected];
    const deletion = h("div.bar.deletion", { hidden: effect === "keep" }, deletionSelect, deletionDays);
    const selectEffect = (selected) => {
      days.hidden = selected !== "days";
      deletion.hidden = selected === "keep";
      updateRule({
        deleteAfterDays: selected === "keep" ? "" : getDeletionValue(deletionSelect.value),
        keep: { keep: true, usual: false, days: null }[selected],
        retainDays: selected === "days" ? days.firstChild.value : "",
      });
    };
    const createMoveButton = (symbol, label, targetIndex) =>
      createButton(
        symbol,
        createListEditor(() => rules.splice(targetIndex, 0, ...rules.splice(index, 1))),
        ".plain",
        { "aria-label": t(label), title: t(label), disabled: !rules[targetIndex] },
      );
    return h(
      "fieldset.rule",
      { "aria-label": t("ruleNumber", index + 1) },
      h(
        "div.bar",
        {},
        h("span.muted", {}, String(index + 1)),
        createTextInput("cwd", t("rule.cwd"), { className: "grow", placeholder: t("rule.cwdHint"), spellcheck: false }),
        createSelect(
          t("rule.archived"),
          buildOptions("rule.archived", ["null", "true", "false"]),
          String(rule.archived),
          (value) => updateRule({ archived: JSON.parse(value) }),
        ),
        createSelect(t("rule.effect"), buildOptions("rule.effect", ["days", "keep", "usual"]), effect, selectEffect),
        days,
        h(
          "span.tools",
          {},
          createMoveButton("↑", "moveUp", index - 1),
          createMoveButton("↓", "moveDown", index + 1),
          createButton(
            "×",
            createListEditor(() => rules.splice(index, 1)),
            ".plain",
            { "aria-label": t("remove"), title: t("remove") },
          ),
        ),
      ),
      deletion,
      renderRuleProblems(index),
    );
  }

  const addRule = createListEditor(() =>
    rules.push({ cwd: "", archived: null, keep: null, retainDays: "", origin: null, deleteAfterDays: "" }),
  );
  const renderList = () =>
    replaceContent(
      list,
      rules.map(renderRule),
      h("div", {}, createButton(t("addRule"), addRule, "", { id: "add-rule" })),
    );
  renderList();
  return list;
}

/** Fetches the form, applies the draft, and returns the view's elements. */
export default async function renderSettings(_, signal) {
  const { data: form, notices } = await getJson("settings", {}, signal);
  const draft = loadDraft();
  if (!draft.changes.rules) draft.version = form.version;
  const [groups, footer] = [h("div.stack.wide"), h("div.bar.sticky")];
  let problems = form.problems;
  const getDraftValue = (field) => structuredClone(draft.changes[field.key] ?? field.value);

  function updateDraft(field, value) {
    if (isDeepEqual(value, field.value)) delete draft.changes[field.key];
    else draft.changes[field.key] = value;
    storeDraft(draft);
    unsaved.hidden = Object.keys(draft.changes).length === 0;
  }

  async function saveDraft() {
    // Invalid values in the file are saved as the form displays them, which is enough to repair some.
    const invalidFields = form.fields.filter(({ key }) => form.problems.some((problem) => problem.key === key));
    const changes = { ...Object.fromEntries(invalidFields.map(({ key, value }) => [key, value])), ...draft.changes };
    const result = await postJson("settings", { version: draft.version, changes });
    problems = result.data;
    if (problems.length) {
      renderGroups();
      groups.querySelector(".problem").scrollIntoView({ block: "center" });
    } else await discardDraft();
    showNotices(result.notices);
  }

  const renderProblems = (key, rule = null) =>
    problems
      .filter((problem) => problem.key === key && problem.rule === rule)
      .map(({ notice }) => h("p.problem", {}, selectTranslation(notice.text)));

  function renderControl(field) {
    const [id, value] = [field.key, getDraftValue(field)];
    if (field.kind === "switch") {
      return h("input", {
        id,
        type: "checkbox",
        checked: value === true,
        indeterminate: typeof value !== "boolean",
        onchange: ({ target }) => updateDraft(field, target.checked),
      });
    }
    if (field.kind === "choice")
      return createSelect(
        t(`setting.${id}`),
        field.choices.map((choice) => [choice, t(`${id}.${choice}`)]),
        value,
        (selected) => updateDraft(field, selected),
        { id },
      );
    return h("input.short", {
      id,
      type: "text",
      value,
      placeholder: field.optional ? t("notSet") : "",
      oninput: ({ target }) => updateDraft(field, target.value),
    });
  }

  function renderField(field) {
    const { key, variable } = field;
    const messages = [
      variable && h("p.override", {}, t("overridden", variable, JSON.stringify(field.inForce))),
      renderProblems(key),
    ];
    if (field.kind === "rules") {
      const handleRulesChange = (rules, reordered) => {
        if (reordered) problems = problems.filter((problem) => problem.key !== key);
        updateDraft(field, rules);
      };
      return [
        createCaption(t("rulesHelp")),
        messages,
        renderRules(getDraftValue(field), handleRulesChange, (index) => renderProblems(key, index)),
      ];
    }
    return h(
      "div.row",
      {},
      h(
        "div.grow",
        {},
        h("label.title", { htmlFor: key }, hasLabel(`setting.${key}`) && t(`setting.${key}`), " ", h("code", {}, key)),
        createCaption(describeField(field)),
        messages,
      ),
      renderControl(field),
    );
  }

  const renderGroups = () =>
    replaceContent(
      groups,
      Object.keys(GROUPS).map((name) =>
        createCard(
          t(`group.${name}`),
          h(
            name === "rules" ? "div.stack" : "div",
            {},
            form.fields.filter((field) => getGroupName(field) === name).map(renderField),
          ),
        ),
      ),
    );
  const renderUnknownKey = (key) =>
    h(
      "div.row",
      {},
      h("span.grow", {}, t("unknownKey", key)),
      createButton(t("remove"), () =>
        postJson("settings", { version: form.version, remove: [key] }).then(rerenderView),
      ),
    );
  const saveButton = createButton(t("save"), saveDraft, ".primary", { id: "save" });
  const unsaved = h(
    "span.bar",
    { hidden: Object.keys(draft.changes).length === 0 },
    createButton(t("do.start-over"), discardDraft),
    h("span.muted", {}, t("unsaved")),
  );
  groups.addEventListener(
    "keydown",
    ({ key, target, isComposing }) => key === "Enter" && target.matches("input") && !isComposing && saveButton.click(),
  );
  renderGroups();
  replaceContent(footer, saveButton, unsaved);
  return [
    h("div", {}, h("h1", {}, t("settings")), createCaption(t("savedTo", form.path))),
    renderNoticeCard(notices.map((notice) => ({ ...notice, action: null }))),
    form.unknown.length > 0 && h("section.card.attention", {}, form.unknown.map(renderUnknownKey)),
    groups,
    footer,
  ];
}

// Selects the page's language and formats labels.
import { LABELS } from "./labels.js";
import { CHINESE_DESCRIPTIONS, SETTING_LABELS } from "./setting_labels.js";

const ALL_LABELS = { ...LABELS, ...SETTING_LABELS };
let selectedLanguage;

/** Sets the language. Null selects the browser's language. */
export const setLanguage = (preferred) => (selectedLanguage = preferred);

/** Returns "en" or "zh". */
export const getLanguage = () => selectedLanguage ?? (navigator.language.startsWith("zh") ? "zh" : "en");

/** Returns whether a label exists for `key`. */
export const hasLabel = (key) => key in ALL_LABELS;

/** Returns a label as `{en, zh}`, the format of a notice's text. */
export const getTranslations = (key) => ({ en: ALL_LABELS[key][0], zh: ALL_LABELS[key][1] });

/** Returns the current language's string from `{en, zh}`. */
export const selectTranslation = (text) => text[getLanguage()];

/** Translates `key`, substituting `values` for {0}, {1} and so on. The first value selects the plural form. */
export function t(key, ...values) {
  const pluralForms = selectTranslation(getTranslations(key)).split("|");
  const formatValue = (value) => (typeof value === "number" ? value.toLocaleString(getLanguage()) : value);
  return pluralForms.at(values[0] === 1 ? 0 : -1).replace(/\{(\d)\}/g, (_, index) => formatValue(values[index]));
}

/** Returns the description of a policy key in the current language. */
export const describeField = ({ key, description }) =>
  selectTranslation({ en: description.replaceAll("`", ""), zh: CHINESE_DESCRIPTIONS[key] });

// Maps the URL fragment to a view and its parameters, and stores view state per history entry.
import { getById } from "./dom.js";

history.scrollRestoration = "manual";

export const scroller = getById("scroller");

/** Returns the URL fragment for `view`, omitting empty parameters. */
export function buildLink(view, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value || value === 0)));
  return `#${view}${query && "?"}${query}`;
}

/** Returns the view name and the parameters of the current URL. */
export function getRoute() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Returns the id of the current history entry, assigning one on first use. */
export function getHistoryEntryId() {
  if (!history.state) history.replaceState({ entryId: Math.random() }, "");
  return history.state.entryId;
}

/** Returns the state of the current history entry, which survives a reload and back navigation. */
export const loadViewState = () => JSON.parse(sessionStorage.getItem(getHistoryEntryId()) ?? "{}");

/** Merges `changes` into the state of the current history entry. */
export const saveViewState = (changes) =>
  sessionStorage.setItem(getHistoryEntryId(), JSON.stringify({ ...loadViewState(), ...changes }));

/** Replaces the URL without adding a history entry or rendering. */
export const replaceRoute = (view, parameters) => history.replaceState(history.state, "", buildLink(view, parameters));

let renderView;

/** Registers the function that renders the current view. */
export const setRenderer = (renderer) => (renderView = renderer);

/** Renders the current view again. */
export const rerenderView = () => renderView();

/** Opens `view`, or renders it again if the URL is unchanged. */
export function navigateTo(view, parameters) {
  if (location.hash === buildLink(view, parameters)) return rerenderView();
  location.hash = buildLink(view, parameters);
}

let shouldKeepMessages = false;

/** Opens the entry `distance` steps back, or else `fallbackView`. `keepMessages` keeps the footer's notices. */
function navigateBack(distance, fallbackView, keepMessages = false) {
  shouldKeepMessages = keepMessages;
  if (distance) history.go(-distance);
  else navigateTo(fallbackView);
}

/** Opens the previous entry, or else the list of sessions. */
export const returnToPrevious = () => navigateBack(loadViewState().hasPrevious ? 1 : 0, "sessions");

/** Opens the last entry that is not a reader, because the readers after it may show a session that is gone. */
export const returnToList = (keepMessages) => navigateBack(loadViewState().listDistance, "sessions", keepMessages);

/** Returns whether this navigation keeps the footer's notices, and resets the flag. */
export function consumeKeepMessages() {
  const previousValue = shouldKeepMessages;
  shouldKeepMessages = false;
  return previousValue;
}

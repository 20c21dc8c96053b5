// Renders messages. Only this module inserts HTML, which the server generates with all session text escaped.
import { createCaption, createTag, formatDateTime, h } from "./dom.js";
import { t } from "./i18n.js";

const CHAT_ROLES = ["user", "assistant"];

const getPositionAttribute = (message) => ({ "data-position": message.position });

const renderText = ({ html, markdown }) => h(markdown ? "div.text.markdown" : "div.text.verbatim", { innerHTML: html });

const renderImages = (message) =>
  message.images.map(({ name, address: url }) => {
    const image = h("img", {
      src: url,
      alt: name ?? "",
      loading: "lazy",
      onerror: () => image.parentElement.replaceWith(createCaption(t("imageMissing"))),
    });
    return h("a", { href: url, target: "_blank" }, image);
  });

const renderWithdrawnTag = (message) => message.withdrawn && createTag(t("withdrawn"));

const renderChatMessage = (message) =>
  h(
    `article.message.${message.role}${message.withdrawn ? ".withdrawn" : ""}`,
    getPositionAttribute(message),
    createCaption(
      h("strong", {}, t(`role.${message.role}`)),
      message.via,
      formatDateTime(message.time),
      renderWithdrawnTag(message),
    ),
    renderText(message),
    renderImages(message),
  );

const renderOutput = (message) =>
  h(
    "div",
    getPositionAttribute(message),
    createCaption(t(message.failed ? "toolFailed" : "role.output")),
    h("pre", { innerHTML: message.html }),
    renderImages(message),
  );

const renderArgument = ([name, html]) => h("div", {}, createCaption(name), h("pre", { innerHTML: html }));

function renderCollapsedMessage(message) {
  const { role, tool, gist } = message;
  const body =
    role === "tool"
      ? message.arguments.map(renderArgument)
      : role === "output"
        ? renderOutput(message)
        : renderText(message);
  return h(
    `details.step.${role}`,
    getPositionAttribute(message),
    h(
      "summary",
      {},
      h("strong", {}, role === "tool" ? tool : t(`role.${role}`)),
      renderWithdrawnTag(message),
      h("span", {}, gist),
    ),
    h("div.stack", {}, body),
  );
}

/** Returns the elements for `messages`. A tool's output is nested in the element of its call. */
export function renderConversation(messages) {
  let pendingCalls = [];
  return messages.flatMap((message) => {
    const call = message.role === "output" && pendingCalls.find(({ tool }) => tool === (message.tool ?? tool));
    if (call) {
      pendingCalls = pendingCalls.filter((pendingCall) => pendingCall !== call);
      call.element.lastChild.append(renderOutput(message));
      if (message.failed) call.element.querySelector("strong").classList.add("problem");
      return [];
    }
    const element = (CHAT_ROLES.includes(message.role) ? renderChatMessage : renderCollapsedMessage)(message);
    if (message.role === "tool") pendingCalls.push({ tool: message.tool, element });
    else if (message.role !== "output") pendingCalls = [];
    return [element];
  });
}

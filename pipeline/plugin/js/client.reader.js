// The panel's reader, which shows one session in windows of messages, with its outline.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.reader.js",
  factory: (require) => ({
    createExports({
      t,
      formatMetadata,
      useReply,
      Button,
      MutedText,
      Centered,
      ReplyState,
      CopyReferenceButton,
      ErrorBoundary,
      ContinueButton,
      Outcomes,
    }) {
      const { createElement: h, useEffect, useRef, useState } = require("react");

      function Markdown({ text }) {
        const toolbarLabels = { codeLabel: t("code"), wrapLabel: t("wrap"), unwrapLabel: t("unwrap") };
        const labels = {
          code: { copyLabel: t("copy"), copiedLabel: t("copied"), toolbarLabels },
          footnotes: t("footnotes"),
        };
        return h(require("@deepseek-ai/dsh-client-ui-primitives").MarkdownText, { text, labels });
      }

      /** Renders the text of `message`. In its `html`, coldstore has escaped the text and made each image a link. */
      function MessageText({ message: { role, text, html, isMarkdown } }) {
        const className = isMarkdown ? "coldstore-markdown" : role === "user" ? "user" : "plain";
        if (html !== undefined) return h("div", { className, dangerouslySetInnerHTML: { __html: html } });
        const renderFallback = () => h("div", { className }, text);
        return role === "assistant" ? h(ErrorBoundary, { renderFallback }, h(Markdown, { text })) : renderFallback();
      }

      /** Renders one message. With `isTarget` it scrolls into view, and with `takesFocus` it gets the keyboard focus. */
      function Message({ message, isTarget, takesFocus }) {
        const element = useRef();
        useEffect(() => {
          if (takesFocus) element.current.focus({ preventScroll: true });
          const mark = element.current.querySelector("mark.opening");
          if (isTarget) (mark ?? element.current).scrollIntoView({ block: mark ? "center" : "start" });
        }, []);
        const { role, tool, withdrawn } = message;
        const text = h(MessageText, { message });
        const label = h("summary", { className: "coldstore-quiet" }, [t(role), tool].filter(Boolean).join(" · "));
        return h(
          "div",
          { ref: element, tabIndex: -1, className: `coldstore-message${isTarget ? " found" : ""}` },
          withdrawn && h(MutedText, null, t("withdrawn")),
          ["user", "assistant"].includes(role)
            ? text
            : h("details", { open: isTarget }, label, h(MutedText, { as: "div" }, text)),
        );
      }

      /** Renders one window of the conversation, and loads the adjacent windows on demand. */
      function MessageWindow({ id, range, direction, revision, focusesTarget }) {
        const reply = useReply("read", { id, ...range }, { revision });
        const [expanded, setExpanded] = useState({});
        const renderAdjacentWindow = (side) => {
          if (!reply.data?.[side] || (direction && direction !== side)) return null;
          if (expanded[side]) return h(MessageWindow, { id, range: reply.data[side], direction: side });
          const expandWindow = (event) => {
            // The button is removed, and the reader keeps the focus until the messages arrive.
            event.target.closest(".coldstore").focus({ preventScroll: true });
            setExpanded({ ...expanded, [side]: true });
          };
          return h(Centered, null, h(Button, { label: side, onClick: expandWindow }));
        };
        const messages = reply.data?.messages ?? [];
        const adjacentMessage = direction && messages.at(direction === "earlier" ? -1 : 0);
        const renderMessage = (message) => {
          const isTarget = message.position === range.around;
          const takesFocus = message === adjacentMessage || (isTarget && focusesTarget);
          return h(Message, { key: message.position, message, isTarget, takesFocus });
        };
        return h(
          "div",
          null,
          renderAdjacentWindow("earlier"),
          messages.map(renderMessage),
          // A notice says why the messages end here.
          h(ReplyState, { reply }),
          renderAdjacentWindow("later"),
        );
      }

      /** Renders the outline's entries from position `start` on, and loads the next range on demand. */
      function OutlineRange({ id, start, openPosition }) {
        const reply = useReply("outline", { id, start });
        const [isExpanded, setExpanded] = useState(false);
        const { entries, nextPosition } = reply.data ?? {};
        const renderEntry = ({ position, kind, text }, index) =>
          h(
            "button",
            {
              key: index,
              type: "button",
              className: `coldstore-outline-item ${kind}`,
              title: text,
              autoFocus: start > 0 && index === 0,
              onClick: () => openPosition(position),
            },
            t(`outline.${kind}`, { text }),
          );
        return h(
          "div",
          null,
          entries?.map(renderEntry),
          entries?.length === 0 && h(Centered, null, h(MutedText, null, t("emptyOutline"))),
          h(ReplyState, { reply }),
          nextPosition > 0 &&
            (isExpanded
              ? h(OutlineRange, { id, start: nextPosition, openPosition })
              : h(Centered, null, h(Button, { label: "more", onClick: () => setExpanded(true) }))),
        );
      }

      /** Renders the session of `row`, opened at the passage that its snippet shows for `query`. */
      function Reader({ row, query, revision, close }) {
        const element = useRef();
        const [isOutlineOpen, setOutlineOpen] = useState(false);
        const hitRange = Number.isInteger(row.message)
          ? { around: row.message, query, passage: row.snippet.join("") }
          : {};
        // A new `jumpCount` replaces the windows, so that the same entry can be opened twice.
        const [{ range, jumpCount }, setTarget] = useState({ range: hitRange, jumpCount: 0 });
        const openPosition = (around) => {
          element.current.focus({ preventScroll: true });
          setOutlineOpen(false);
          setTarget({ range: { around }, jumpCount: jumpCount + 1 });
        };
        const handleKeyDown = (event) => {
          if (event.key !== "Escape" || event.defaultPrevented) return;
          event.stopPropagation();
          if (!isOutlineOpen) return close();
          element.current.querySelector("header [aria-expanded]").focus();
          setOutlineOpen(false);
        };
        const header = h(
          "header",
          null,
          h(Button, { label: "back", onClick: close, autoFocus: true }),
          h(
            "div",
            { className: "coldstore-grow" },
            h("h1", { className: "coldstore-title" }, row.title ?? t("untitled")),
            h(MutedText, null, formatMetadata(row)),
          ),
          h(Button, {
            label: "outline",
            "aria-expanded": isOutlineOpen,
            onClick: () => setOutlineOpen(!isOutlineOpen),
          }),
          h(CopyReferenceButton, { rows: [row] }),
          h(ContinueButton, { row, primary: true }),
          h(Outcomes, { acceptsKey: (key) => key === row.id, revision }),
          isOutlineOpen &&
            h(
              "nav",
              { className: "coldstore-outline", "aria-label": t("outline") },
              h(OutlineRange, { id: row.id, start: 0, openPosition }),
            ),
        );
        return h(
          "div",
          { ref: element, className: "coldstore", tabIndex: -1, onKeyDown: handleKeyDown },
          h(
            "div",
            null,
            header,
            h(MessageWindow, { key: jumpCount, id: row.id, range, revision, focusesTarget: jumpCount > 0 }),
          ),
        );
      }

      return { Reader };
    },
  }),
});

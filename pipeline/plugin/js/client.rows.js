// The rows of the panel's list. A family is one row, which unfolds to its members.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.rows.js",
  factory: (require) => ({
    createExports({ t, formatTitle, formatMetadata, Button, MutedText, Centered, ContinueButton, Outcomes }) {
      const { createElement: h, useState } = require("react");
      const MEMBERS_PER_PAGE = 10;

      function Snippet({ fragments }) {
        const children = fragments.map((text, index) => (index % 2 ? h("mark", { key: index }, text) : text));
        return h("span", { className: "coldstore-snippet" }, children);
      }

      /** Renders the button that opens `row` in the reader, at its hit. */
      function RowButton({ row, openReader }) {
        return h(
          "button",
          {
            type: "button",
            className: "coldstore-grow",
            "data-session": row.id,
            onClick: (event) => openReader(row, event.currentTarget),
          },
          h("span", { className: "coldstore-title" }, formatTitle(row)),
          h(Snippet, { fragments: row.snippet }),
          h(MutedText, null, formatMetadata(row)),
        );
      }

      function Members({ members, openReader, focusRow }) {
        const [isOpen, setOpen] = useState(false);
        const [visibleCount, setVisibleCount] = useState(MEMBERS_PER_PAGE);
        const counts = ["subagent", "side", "duplicate"]
          .map((tag) => [tag, members.filter((member) => member.tags.includes(tag)).length])
          .filter(([, n]) => n > 0)
          .map(([tag, n]) => t(`${tag}Count`, { n }));
        const renderMember = (row) =>
          h("li", { key: row.id, className: "coldstore-row" }, h(RowButton, { row, openReader }));
        const showMore = () => {
          setVisibleCount(visibleCount + MEMBERS_PER_PAGE);
          focusRow(members[visibleCount].id);
        };
        return h(
          "details",
          { className: "coldstore-members", onToggle: (event) => setOpen(event.target.open) },
          h("summary", { className: "coldstore-quiet" }, counts.join(" · ")),
          isOpen && h("ul", { className: "coldstore-rows" }, members.slice(0, visibleCount).map(renderMember)),
          isOpen && members.length > visibleCount && h(Centered, null, h(Button, { label: "more", onClick: showMore })),
        );
      }

      function Row({ row, isSelected, toggleSelection, revision, openReader, focusRow }) {
        const label = t("select", { title: formatTitle(row) });
        return h(
          "li",
          null,
          h(
            "div",
            { className: "coldstore-row" },
            h("input", {
              type: "checkbox",
              "aria-label": label,
              checked: isSelected,
              onChange: () => toggleSelection(row.id),
            }),
            h(RowButton, { row, openReader }),
            h(ContinueButton, { row }),
          ),
          h(Outcomes, { acceptsKey: (key) => key === row.id, revision }),
          row.members.length > 0 && h(Members, { members: row.members, openReader, focusRow }),
        );
      }

      return { Row };
    },
  }),
});

// The sidebar panel: the search, its filters, the list of cold sessions and their selection.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.panel.js",
  factory: (require) => ({
    createExports({
      t,
      useReply,
      useStatus,
      Button,
      MutedText,
      Centered,
      Notice,
      ReplyState,
      CopyReferenceButton,
      recordNavigation,
      RestoreButton,
      Outcomes,
      Row,
      Reader,
    }) {
      const { createElement: h, useEffect, useLayoutEffect, useRef, useState } = require("react");
      const DEBOUNCE_MS = 250;
      const SORT_ORDERS = ["recent", "oldest", "size", "title", "project"];
      const NO_FILTERS = { project: "", since: "", until: "" };

      // These outlive the panel, so that the user can leave for a session and return to the same results.
      let lastSearch = { query: "", sort: "", ...NO_FILTERS };
      const dismissedProblems = new Set();

      const hasFilters = (search) => Object.keys(NO_FILTERS).some((name) => search[name]);

      function Filters({ search, projects, updateSearch }) {
        const bindField = (name) => ({
          value: search[name],
          onChange: (event) => updateSearch({ [name]: event.target.value }),
        });
        const renderOption = (value, label) => h("option", { key: value, value }, label);
        const renderDate = (name) =>
          h(
            "label",
            { className: "coldstore-quiet" },
            t(name),
            h("input", { type: "date", max: "9999-12-31", ...bindField(name) }),
          );
        const sortOrders = search.query.trim() ? ["relevance", ...SORT_ORDERS] : SORT_ORDERS;
        const clearFilters = (event) => {
          event.target.parentElement.firstChild.focus();
          updateSearch(NO_FILTERS);
        };
        return h(
          "div",
          { className: "coldstore-filters" },
          h(
            "select",
            { "aria-label": t("project"), ...bindField("project") },
            renderOption("", t("allProjects")),
            // The selected project stays an option after its last session is restored.
            [...new Set([...projects, search.project])].filter(Boolean).map((cwd) => renderOption(cwd, cwd)),
          ),
          h(
            "select",
            { "aria-label": t("sort"), ...bindField("sort"), value: search.sort === sortOrders[0] ? "" : search.sort },
            sortOrders.map((order, index) => renderOption(index ? order : "", t(`sort.${order}`))),
          ),
          renderDate("since"),
          renderDate("until"),
          hasFilters(search) && h(Button, { label: "clearFilters", onClick: clearFilters }),
        );
      }

      /** Renders the plugin's own problems, which the user can dismiss until the page is reloaded. */
      function Problems({ texts }) {
        const [, setDismissedCount] = useState(0);
        const dismissProblem = (text) => setDismissedCount(dismissedProblems.add(text).size);
        return texts
          .filter((text) => !dismissedProblems.has(text))
          .map((text) =>
            h(Notice, { key: text, text }, h(Button, { label: "dismiss", onClick: () => dismissProblem(text) })),
          );
      }

      /**
       * Keeps the keyboard focus in the list `element`. When the focused control is removed, the row that now has its index
       * gets the focus. Returns a function that focuses a row by its id or index, once it is rendered.
       */
      function useListFocus(element) {
        const pendingTarget = useRef();
        const lastFocus = useRef();
        const listRowButtons = () => [
          ...element.current.querySelectorAll(":scope > div > ul > li > .coldstore-row > [data-session]"),
        ];

        function updateFocus() {
          const target = pendingTarget.current;
          const buttons = listRowButtons();
          const requested = Number.isInteger(target)
            ? buttons[target]
            : target && element.current.querySelector(`[data-session="${CSS.escape(target)}"]`);
          if (requested) {
            pendingTarget.current = undefined;
            requested.focus();
          } else if (lastFocus.current?.control.isConnected === false && document.activeElement === document.body) {
            const replacement =
              buttons[lastFocus.current.index] ?? buttons.at(-1) ?? element.current.querySelector("input");
            replacement.focus({ preventScroll: true });
          }
        }

        useEffect(() => {
          const list = element.current;
          const recordFocus = ({ target }) => {
            const index = listRowButtons().findIndex((button) => button.closest("li").contains(target));
            lastFocus.current = { control: target, index: index < 0 ? (lastFocus.current?.index ?? 0) : index };
          };
          const observer = new MutationObserver(updateFocus);
          observer.observe(list, { childList: true, subtree: true });
          list.addEventListener("focusin", recordFocus);
          return () => observer.disconnect();
        }, []);
        return (target) => void (pendingTarget.current = target);
      }

      function SelectionBar({ rows, clearSelection }) {
        return h(
          "footer",
          null,
          h("span", { className: "coldstore-grow" }, t("selectedCount", { n: rows.length })),
          h(Button, { label: "clearSelection", onClick: clearSelection }),
          h(CopyReferenceButton, { rows }),
          h(RestoreButton, { ids: rows.flatMap((row) => row.ids) }),
        );
      }

      function SessionList({ status, hidden, openReader }) {
        const element = useRef();
        const [search, setSearch] = useState({ ...lastSearch, pages: 1 });
        const [selectedIds, setSelectedIds] = useState(new Set());
        const { revision } = status;
        const delayMs = search.query === lastSearch.query ? 0 : DEBOUNCE_MS;
        const reply = useReply("list", search, { revision, delayMs });
        useEffect(() => void (lastSearch = search), [search]);
        // The fields of the displayed reply are used, because they lag behind `search`.
        const displayed = reply.fields ?? search;
        useLayoutEffect(() => void (element.current.scrollTop = 0), [JSON.stringify({ ...displayed, pages: 0 })]);
        const focusRow = useListFocus(element);

        const updateSearch = (fields) => {
          recordNavigation();
          focusRow();
          setSelectedIds(new Set());
          setSearch({ ...search, ...fields, pages: 1 });
        };
        const rows = reply.data?.rows ?? [];
        const selectedRows = rows.filter((row) => selectedIds.has(row.id));
        // A partial match lacks some of the words, so it is selected only individually.
        const selectableIds = rows.filter((row) => !row.tags.includes("partialMatch")).map((row) => row.id);
        const areAllSelected = selectableIds.every((id) => selectedIds.has(id));
        const toggleSelection = (id) => {
          const next = new Set(selectedIds);
          if (!next.delete(id)) next.add(id);
          setSelectedIds(next);
        };
        const showMore = () => {
          focusRow(rows.length);
          setSearch({ ...search, pages: displayed.pages + 1 });
        };
        const renderRow = (row) =>
          h(Row, {
            key: row.id,
            row,
            revision,
            focusRow,
            toggleSelection,
            isSelected: selectedIds.has(row.id),
            openReader: (opened, button) => openReader({ row: opened, query: displayed.query }, button),
          });
        const header = h(
          "header",
          null,
          h("h1", { className: "coldstore-title coldstore-grow" }, t("panel")),
          reply.data?.count > 0 && h(MutedText, null, t("count", { n: reply.data.count })),
          h("input", {
            type: "search",
            autoFocus: true,
            placeholder: t("search"),
            "aria-label": t("search"),
            value: search.query,
            onChange: (event) => updateSearch({ query: event.target.value }),
          }),
          !hidden && h(Outcomes, { acceptsKey: (key) => !rows.some((row) => row.id === key), revision }),
        );
        const selectAll = h("input", {
          type: "checkbox",
          checked: areAllSelected,
          onChange: () => setSelectedIds(new Set(areAllSelected ? [] : [...selectedIds, ...selectableIds])),
        });
        const emptyLabel = hasFilters(displayed) ? "noFilterMatch" : displayed.query.trim() ? "noMatch" : "empty";
        return h(
          "div",
          { ref: element, className: "coldstore", hidden },
          h(
            "div",
            null,
            header,
            h(Filters, { search, projects: reply.data?.projects ?? [], updateSearch }),
            // While the list fails, the host's own requests fail for the same reason.
            !reply.error && h(Problems, { texts: status.notices }),
            h(ReplyState, { reply }),
            selectableIds.length > 1 &&
              h("label", { className: "coldstore-quiet coldstore-select-all" }, selectAll, t("selectAll")),
            h("ul", { className: "coldstore-rows" }, rows.map(renderRow)),
            reply.data && rows.length === 0 && h(Centered, null, h(MutedText, null, t(emptyLabel))),
            reply.data?.hasMore && h(Centered, null, h(Button, { label: "more", onClick: showMore })),
            selectedRows.length > 0 &&
              h(SelectionBar, { rows: selectedRows, clearSelection: () => setSelectedIds(new Set()) }),
          ),
        );
      }

      function Panel() {
        const status = useStatus();
        const [reader, setReader] = useState();
        const opener = useRef();
        useEffect(() => recordNavigation, []);
        useEffect(() => {
          if (reader || !opener.current) return;
          const { button, list } = opener.current;
          // The session may have been restored while the reader was open.
          (button.isConnected ? button : list.querySelector("input")).focus();
        }, [reader]);
        const showReader = (next) => {
          recordNavigation();
          setReader(next);
        };
        const openReader = (next, button) => {
          opener.current = { button, list: button.closest(".coldstore") };
          showReader(next);
        };
        // The list waits for the first revision, so that no move falls between the two.
        if (!status.fields) return null;
        return [
          reader && h(Reader, { key: "reader", ...reader, revision: status.revision, close: () => showReader() }),
          h(SessionList, { key: "list", status, hidden: Boolean(reader), openReader }),
        ];
      }

      return { Panel };
    },
  }),
});

// The plugin's section in DSH's settings.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.settings.js",
  factory: (require) => ({
    createExports({ t, sendRequest, useReply, useStatus, useAction, Button, MutedText, Alert, ReplyState }) {
      const { createElement: h } = require("react");

      function Settings() {
        const status = useStatus();
        const reply = useReply("figures", {}, { revision: status.revision });
        const page = useAction(async () => {
          const { data: url } = await sendRequest("page");
          window.open(url, "_blank", "noopener");
          return url;
        });
        const renderStatistic = (label, value) =>
          h("div", { key: label, className: "coldstore-figure" }, h("span", null, label), value);
        // The link remains available in case the browser blocked the new tab.
        const pageControl = page.result
          ? h("a", { href: page.result, target: "_blank", rel: "noreferrer" }, t("open"))
          : h(Button, { label: "open", busy: page.busy, onClick: page.run });
        const notices = [...status.notices, ...reply.notices].filter((text) => text !== reply.error);
        return h(
          "div",
          null,
          h(
            "div",
            { className: "coldstore-figure" },
            h("div", { style: { flex: 1 } }, t("settings"), h(MutedText, null, t("about"))),
          ),
          reply.data?.map(([label, value]) => renderStatistic(label, h(MutedText, null, value))),
          renderStatistic(t("page"), pageControl),
          h("br"),
          h(Alert, { text: page.error }),
          h(ReplyState, { reply: { ...reply, notices } }),
        );
      }

      return { Settings };
    },
  }),
});

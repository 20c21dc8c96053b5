// The small components that the browser views share.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.components.js",
  factory: (require) => ({
    createExports({ t, useAction }) {
      const { Component, createElement: h } = require("react");

      // A `disabled` button would lose the keyboard focus.
      function Button({ primary, label, busy, onClick, ...rest }) {
        const className = `coldstore-button${primary ? " primary" : ""}`;
        const state = busy ? { "aria-disabled": true } : { onClick };
        return h("button", { type: "button", className, ...state, ...rest }, t(label));
      }

      const MutedText = ({ as = "span", children }) => h(as, { className: "coldstore-quiet" }, children);
      const Centered = ({ children }) => h("div", { className: "coldstore-middle" }, children);
      const Notice = ({ text, role = "status", children }) =>
        h("div", { className: "coldstore-notice", role }, h("span", { className: "coldstore-grow" }, text), children);
      const Alert = ({ text }) => (text ? h(Notice, { text, role: "alert" }) : null);

      /** Renders the error and the notices of `reply`, or a placeholder until it arrives. */
      const ReplyState = ({ reply: { data, error, notices } }) => [
        h(Alert, { key: "error", text: error }),
        ...[...new Set(notices)].map((text) => h(Notice, { key: text, text })),
        !data && !error && h(Centered, { key: "loading" }, h(MutedText, null, t("loading"))),
      ];

      function CopyReferenceButton({ rows }) {
        const text = rows.map((row) => row.reference).join(" ");
        const copy = useAction(() => navigator.clipboard.writeText(text).then(() => text));
        return [
          h(Button, { key: "button", label: copy.result === text ? "copied" : "reference", onClick: copy.run }),
          h(Alert, { key: "error", text: copy.error }),
        ];
      }

      class ErrorBoundary extends Component {
        state = {};
        static getDerivedStateFromError = (error) => ({ error });
        render() {
          return this.state.error ? this.props.renderFallback(this.state.error) : this.props.children;
        }
      }

      const renderError = (error) => h(Alert, { text: t("unreachable", { cause: error.message }) });
      const wrapInErrorBoundary = (view) => () => h(ErrorBoundary, { renderFallback: renderError }, h(view));

      const Snowflake = ({ size = 16 }) =>
        h(
          "svg",
          {
            width: size,
            height: size,
            viewBox: "-8 -8 16 16",
            fill: "none",
            stroke: "currentColor",
            strokeLinecap: "round",
            strokeLinejoin: "round",
            "aria-hidden": true,
          },
          [0, 60, 120].map((angle) =>
            h("path", { key: angle, transform: `rotate(${angle})`, d: "M0-7V7M-1.7-6 0-4.3 1.7-6M-1.7 6 0 4.3 1.7 6" }),
          ),
        );

      return {
        Button,
        MutedText,
        Centered,
        Notice,
        Alert,
        ReplyState,
        CopyReferenceButton,
        ErrorBoundary,
        wrapInErrorBoundary,
        Snowflake,
      };
    },
  }),
});

// The style sheet of the browser views. Colours are DSH's own variables, so that both themes apply.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.style.js",
  factory: () => ({
    createExports() {
      const STYLE = `
        .coldstore { height: 100%; width: 100%; overflow: auto; outline: 0; scrollbar-gutter: stable; font-size: 14px; line-height: 1.6; color: var(--dsw-alias-label-primary); background: var(--dsw-alias-bg-base) }
        .coldstore[hidden] { display: none }
        .coldstore > div { max-width: 864px; margin: 0 auto; padding: 0 clamp(16px, 4vw, 48px) 48px }
        .coldstore header { position: sticky; top: 0; z-index: 10; display: flex; flex-wrap: wrap; align-items: center; gap: 8px 12px; padding: calc(28px + var(--dsh-frame-top-clearance, 0px)) 0 16px; background: var(--dsw-alias-bg-base) }
        .coldstore h1.coldstore-title { margin: 0; font-size: 20px; font-weight: 500; line-height: 28px }
        .coldstore input[type=search] { box-sizing: border-box; flex: 0 0 100%; height: 36px; margin-top: 12px; padding: 0 12px; border: .5px solid var(--dsw-alias-border-l3); border-radius: 12px; outline: 0; font: inherit; color: inherit; background: none }
        .coldstore input[type=search]:focus { border-color: var(--dsw-alias-state-business-primary) }
        .coldstore-grow { flex: 1 1 160px; min-width: 0 }
        .coldstore-title { display: block; overflow: hidden; font-weight: 500; text-overflow: ellipsis; white-space: nowrap }
        .coldstore-quiet { display: block; margin: 0; font-size: 13px; font-weight: 400; color: var(--dsw-alias-label-tertiary); overflow-wrap: anywhere }
        .coldstore-rows { margin: 0 -8px 16px; padding: 0; list-style: none }
        .coldstore-row { display: flex; flex-wrap: wrap; align-items: center; gap: 4px; padding: 0 8px; border-radius: 12px }
        .coldstore-row:hover, .coldstore-button:hover { background: var(--dsw-alias-interactive-bg-hover) }
        .coldstore-row .coldstore-grow { padding: 8px; border: 0; font: inherit; color: inherit; text-align: left; background: none; cursor: pointer }
        .coldstore-snippet { display: block; font-size: 13px; color: var(--dsw-alias-label-secondary); overflow-wrap: anywhere }
        .coldstore mark { color: var(--dsw-alias-state-business-primary); background: none; font-weight: 500 }
        .coldstore-message mark { color: inherit; font-weight: inherit; background: color-mix(in srgb, gold 45%, transparent) }
        .coldstore-button { flex: none; height: 32px; padding: 0 12px; border: .5px solid var(--dsw-alias-border-l3); border-radius: 16px; font: inherit; font-size: 13px; color: var(--dsw-alias-label-primary); background: none; cursor: pointer }
        .coldstore-button.primary { border: 0; color: var(--dsw-alias-label-primary-foreground); background: var(--dsw-alias-button-primary-fill) }
        .coldstore-button[aria-disabled=true] { opacity: .5; cursor: default }
        .coldstore-middle { padding: 16px 0; text-align: center }
        .coldstore-message { margin: 16px 0; overflow-wrap: anywhere }
        .coldstore-message.found { margin-left: -14px; padding-left: 12px; border-left: 2px solid var(--dsw-alias-state-business-primary) }
        .coldstore-message > .user { width: fit-content; max-width: 80%; margin-left: auto; padding: 10px 16px; border-radius: 22px; white-space: pre-wrap; background: var(--dsw-specific-bubble, var(--dsw-alias-interactive-bg-hover)) }
        .coldstore-message summary { cursor: pointer; display: list-item }
        .coldstore-message .plain { margin: 4px 0; white-space: pre-wrap }
        .coldstore-markdown a[href] { color: var(--dsw-alias-link) }
        .coldstore-markdown pre { padding: 12px 16px; border-radius: 12px; white-space: pre-wrap; background: var(--dsw-alias-interactive-bg-hover) }
        .coldstore-markdown table { border-collapse: collapse }
        .coldstore-markdown :is(th, td) { padding: 6px 12px; border-bottom: .5px solid var(--dsw-alias-border-l3) }
        .coldstore-figure { display: flex; align-items: center; justify-content: space-between; gap: 24px; padding: 16px 0; border-bottom: .5px solid var(--dsw-alias-border-l2); font-size: 14px; color: var(--dsw-alias-label-primary) }
        .coldstore-figure > :first-child { flex: 1 0 auto }
        .coldstore-figure a { color: var(--dsw-alias-link) }
        .coldstore :is(button, select, summary, input:not([type=search])):focus-visible { outline: 2px solid var(--dsw-alias-state-business-primary); outline-offset: -2px }
        .coldstore input[type=checkbox] { flex: none; width: 16px; height: 16px; margin: 0; accent-color: var(--dsw-alias-state-business-primary) }
        .coldstore input[type=checkbox]:focus-visible { outline-offset: 2px }
        .coldstore-filters { display: flex; flex-wrap: wrap; align-items: center; gap: 8px 12px; margin-bottom: 12px }
        .coldstore-filters label { display: flex; align-items: center; gap: 6px; white-space: nowrap }
        .coldstore-filters :is(select, input[type=date]) { box-sizing: border-box; max-width: min(100%, 200px); height: 32px; padding: 0 8px; border: .5px solid var(--dsw-alias-border-l3); border-radius: 10px; font: inherit; font-size: 13px; color: var(--dsw-alias-label-primary); background: var(--dsw-alias-bg-base) }
        .coldstore-select-all { display: flex; align-items: center; gap: 12px; width: fit-content; margin-bottom: 4px }
        .coldstore-members { margin: 0 0 8px 36px }
        .coldstore-members summary { display: list-item; width: fit-content; cursor: pointer }
        .coldstore-members .coldstore-rows { margin-bottom: 0 }
        .coldstore footer { position: sticky; bottom: 0; display: flex; flex-wrap: wrap; align-items: center; gap: 8px; padding: 12px 0; border-top: .5px solid var(--dsw-alias-border-l3); background: var(--dsw-alias-bg-base) }
        .coldstore-notice { display: flex; flex: 0 0 100%; flex-wrap: wrap; align-items: center; gap: 8px; box-sizing: border-box; margin: 0 0 12px; padding: 10px 14px; border-radius: 10px; font-size: 13px; white-space: pre-wrap; overflow-wrap: anywhere; color: var(--dsw-alias-label-secondary); background: var(--dsw-alias-interactive-bg-hover) }
        .coldstore-notice[role=alert] { color: var(--dsw-alias-state-error-primary) }
        .coldstore header .coldstore-notice { max-height: 30vh; margin: 0; overflow: auto }
        .coldstore-outline { flex: 0 0 100%; box-sizing: border-box; min-width: 0; max-height: 40vh; padding: 4px; overflow: auto; border: .5px solid var(--dsw-alias-border-l3); border-radius: 12px }
        .coldstore-outline-item { display: block; width: 100%; padding: 4px 8px; overflow: hidden; border: 0; border-radius: 8px; font: inherit; font-size: 13px; color: inherit; text-align: left; text-overflow: ellipsis; white-space: nowrap; background: none; cursor: pointer }
        .coldstore-outline-item:not(.prompt) { padding-left: 24px; color: var(--dsw-alias-label-secondary) }
        .coldstore-outline-item:hover { background: var(--dsw-alias-interactive-bg-hover) }
        .coldstore-row > .coldstore-grow { flex-basis: 200px }
        .coldstore-row > .coldstore-button { margin: 4px 0 4px auto }
        .coldstore-message, .coldstore-row > * { scroll-margin: 190px 0 72px }
        .coldstore-message:focus { outline: 0 }`;

      return { STYLE };
    },
  }),
});

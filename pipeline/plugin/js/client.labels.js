// The text of the browser views, in English and Chinese.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.labels.js",
  factory: () => ({
    createExports({ ctx }) {
      const LABELS = {
        panel: ["Cold sessions", "冷会话"],
        settings: ["Cold storage", "冷存储"],
        search: ["Search cold sessions", "搜索冷会话"],
        count: ["Sessions: {n}", "共 {n} 个会话"],
        project: ["Project", "项目"],
        allProjects: ["All projects", "全部项目"],
        since: ["From", "从"],
        until: ["To", "至"],
        sort: ["Sort", "排序"],
        "sort.relevance": ["Best match first", "最相关的在前"],
        "sort.recent": ["Newest first", "最新的在前"],
        "sort.oldest": ["Oldest first", "最早的在前"],
        "sort.size": ["Largest first", "最大的在前"],
        "sort.title": ["By title", "按标题"],
        "sort.project": ["By project", "按项目"],
        clearFilters: ["Clear filters", "清除筛选"],
        partialMatch: ["Partial match", "部分匹配"],
        empty: [
          "No session is cold yet. Idle ones come here when coldstore sweeps.",
          "还没有冷会话。coldstore 清理时会把闲置的会话移到这里。",
        ],
        noMatch: ["No cold session matches. Try fewer or other words.", "没有匹配的冷会话。请减少或更换关键词。"],
        noFilterMatch: ["No cold session matches with these filters.", "在当前筛选条件下没有匹配的冷会话。"],
        loading: ["Loading…", "加载中…"],
        more: ["Show more", "显示更多"],
        earlier: ["Show earlier messages", "显示更早的消息"],
        later: ["Show later messages", "显示更晚的消息"],
        untitled: ["Untitled", "未命名"],
        subagent: ["Subagent", "子智能体"],
        side: ["Side conversation", "侧边对话"],
        subagentCount: ["Subagents: {n}", "{n} 个子智能体"],
        sideCount: ["Side conversations: {n}", "{n} 个侧边对话"],
        duplicate: ["Same passage", "内容相同"],
        duplicateCount: ["Other sessions with this passage: {n}", "另有 {n} 个会话包含相同内容"],
        liveParent: ["The parent is in DSH's list", "父会话在 DSH 的列表中"],
        missingParent: ["The parent no longer exists", "父会话已不存在"],
        select: ["Select {title}", "选择 {title}"],
        selectAll: ["Select all shown", "全选已显示的"],
        selectedCount: ["Selected: {n}", "已选 {n} 项"],
        clearSelection: ["Clear", "取消选择"],
        back: ["Back", "返回"],
        outline: ["Outline", "大纲"],
        "outline.file": ["Changed {text}", "修改了 {text}"],
        "outline.command": ["Ran {text}", "运行了 {text}"],
        "outline.prompt": ["{text}", "{text}"],
        emptyOutline: ["This session has no prompt, changed file or command.", "此会话没有提问、文件修改或命令。"],
        continue: ["Continue", "继续对话"],
        continueAnyway: ["Continue anyway", "仍然继续"],
        restore: ["Restore", "恢复"],
        restoring: ["Restoring…", "正在恢复…"],
        restored: ["“{title}” is back in DSH's list.", "“{title}”已回到 DSH 的列表。"],
        restoredCount: ["Sessions restored: {n}.", "已恢复 {n} 个会话。"],
        archivedCount: ["Still archived in DSH: {n}.", "其中 {n} 个在 DSH 中仍处于归档状态。"],
        openSession: ["Open", "打开"],
        dismiss: ["Dismiss", "关闭"],
        reference: ["Copy @-reference", "复制 @ 引用"],
        copy: ["Copy", "复制"],
        copied: ["Copied", "已复制"],
        code: ["Code", "代码"],
        wrap: ["Wrap lines", "自动换行"],
        unwrap: ["Do not wrap", "取消换行"],
        footnotes: ["Footnotes", "脚注"],
        reasoning: ["Reasoning", "思考过程"],
        withdrawn: ["Withdrawn", "已撤回"],
        summary: ["Summary", "摘要"],
        tool: ["Tool call", "工具调用"],
        output: ["Tool output", "工具输出"],
        about: [
          "coldstore moves idle sessions out of DSH's list. They stay searchable, and come back whole.",
          "coldstore 会把闲置的会话移出 DSH 的列表。它们仍可搜索，并能完整恢复。",
        ],
        page: ["Review sweeps, the trash and the policy", "查看清理记录、回收站和策略"],
        open: ["Open coldstore", "打开 coldstore"],
        unreachable: [
          "The coldstore plugin does not answer ({cause}). See `coldstore plugin status`.",
          "coldstore 插件没有响应（{cause}）。请运行 `coldstore plugin status` 查看。",
        ],
      };

      const getLanguage = () => (ctx.locale.getLocale().active.startsWith("zh") ? "zh" : "en");
      /** Returns the label `key` with `values` inserted, or `key` itself if there is no such label. */
      const t = (key, values) =>
        LABELS[key]?.[Number(getLanguage() === "zh")].replace(/\{(\w+)\}/g, (_, name) =>
          values[name].toLocaleString(),
        ) ?? key;
      const formatTitle = (row) => row.familyTitle ?? row.title ?? t("untitled");
      const formatDate = (time) => new Date(time).toLocaleDateString(getLanguage(), { dateStyle: "medium" });
      const formatMetadata = (row) =>
        [row.activeAt && formatDate(row.activeAt), row.cwd, ...row.tags.map((tag) => t(tag))]
          .filter(Boolean)
          .join(" · ");

      return { getLanguage, t, formatTitle, formatMetadata };
    },
  }),
});

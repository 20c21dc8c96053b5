"""Notices about the home, sweeps and their batches."""

from pipeline.notices import NoticeTemplate

# The home.
NO_HOME = NoticeTemplate(
    "no-home", "No DSH home at {path}.", "{path} 没有 DSH 主目录。", next_step="Name yours with --home or $DSH_HOME."
)
NOT_THE_HOME = NoticeTemplate(
    "not-the-home",
    "{path} is DSH's directory of sessions, not its home. Name the directory above it.",
    "{path} 是 DSH 存放会话的文件夹，不是主目录。请指定它的上一级文件夹。",
)
ROOT_IS_ABSENT = NoticeTemplate(
    "root-is-absent",
    "{key} is {path}, which is not a directory. Mount it, or correct the policy.",
    "{key} 是 {path}，但它不是文件夹。请挂载它，或改正策略。",
)
SESSIONS_ELSEWHERE = NoticeTemplate(
    "sessions-elsewhere",
    "{patch} has DSH keep its sessions somewhere other than {root}. Set liveRoot in the policy to that place.",
    "{patch} 让 DSH 把会话存放在 {root} 以外的地方。请在策略中把 liveRoot 设为它实际使用的文件夹。",
)
PINS_ELSEWHERE = NoticeTemplate(
    "pins-elsewhere",
    "{patch} has DSH keep its pins and reminders somewhere other than {root}. Set storageRoot in the policy.",
    "{patch} 让 DSH 把置顶和提醒存放在 {root} 以外的地方。请在策略中设置 storageRoot。",
)
OTHER_BACK_END = NoticeTemplate(
    "other-back-end",
    "{patch} turns off {component}, so DSH no longer uses {root}, and coldstore cannot read another back end. "
    "To work on the old directory all the same, set {key} to it in the policy.",
    "{patch} 停用了 {component}，DSH 已不再使用 {root}，而 coldstore 无法读取其他存储后端。"
    "如果仍要处理这个旧文件夹，请在策略中把 {key} 设为它。",
)
PINS_MISSED = NoticeTemplate(
    "pins-missed",
    "storageRoot is {chosen}, but DSH's pins and reminders are in {usual}. Correct the policy, or move them there.",
    "storageRoot 是 {chosen}，但 DSH 的置顶和提醒在 {usual}。请改正策略，或把它们移过去。",
)
PATCH_UNREADABLE = NoticeTemplate(
    "patch-unreadable",
    "Cannot read {path}: {cause}. Repair it; DSH needs it too.",
    "无法读取 {path}：{cause}。请修复它，DSH 也需要这个文件。",
)
NO_LIVE_ROOT_YET = NoticeTemplate(
    "no-live-root-yet", "There is no {root} yet. Is this the right home?", "{root} 还不存在。主目录选对了吗？"
)
INIT_WOULD_FREEZE_MORE = NoticeTemplate(
    "init-would-freeze-more",
    "There is no policy yet. The one that `coldstore init` writes would also freeze"
    " {sessions:count:session} ({size:size}).",
    "还没有策略文件。`coldstore init` 写出的策略还会多冻结 {sessions} 个会话（{size:size}）。",
)

# Batches.
BATCH_TOO_LARGE = NoticeTemplate(
    "batch-too-large",
    "{path} is larger than a batch can be (1 GB). Is this the right file?",
    "{path} 超过了批次的大小上限（1 GB）。是不是选错了文件？",
)
BATCH_TOO_NEW = NoticeTemplate(
    "batch-too-new",
    "{path} is in batch format {version}, which is newer than this coldstore. Upgrade it.",
    "{path} 的批次格式是 {version}，比当前的 coldstore 新。请升级。",
)
NOT_A_BATCH = NoticeTemplate(
    "not-a-batch",
    "{path} does not match the batch schema, so it was edited or is no batch: {cause}.",
    "{path} 不符合批次的格式，可能被改动过，或者不是批次：{cause}。",
)
BATCH_UNREADABLE = NoticeTemplate(
    "batch-unreadable", "Cannot read the batch {path}: {cause}.", "无法读取批次 {path}：{cause}。"
)
_LIST_BATCHES_STEP = "`coldstore batches` lists them."
NO_SUCH_BATCH = NoticeTemplate(
    "no-such-batch",
    'No batch or file goes by "{name}" in {folder}.',
    "{folder} 中没有批次“{name}”。",
    next_step=_LIST_BATCHES_STEP,
)
SEVERAL_BATCHES = NoticeTemplate(
    "several-batches",
    'More than one batch goes by "{name}" in {folder}.',
    "{folder} 中有多个批次以“{name}”开头。",
    next_step=_LIST_BATCHES_STEP,
)
BATCH_EDITED = NoticeTemplate(
    "batch-edited",
    "Batch {batch} was edited, so nothing was done. {detail}.",
    "批次 {batch} 被改动过，因此没有执行。{detail}。",
    "plan",
)
FOREIGN_BATCH = NoticeTemplate(
    "foreign-batch",
    "Batch {batch} is not one of {folder}.",
    "批次 {batch} 不在 {folder} 中。",
    next_step="Use `coldstore replay` for it.",
)
BATCH_SUPERSEDED = NoticeTemplate(
    "batch-superseded",
    "A later sweep has taken the place of batch {batch}.",
    "批次 {batch} 已被之后的一次清理取代。",
    "plan",
)
BATCH_UNFINISHED = NoticeTemplate(
    "batch-unfinished",
    "Batch {batch} is unfinished: it is running now, or was interrupted.",
    "批次 {batch} 尚未完成：它正在运行，或者被中断了。",
    "resume",
    "`coldstore resume` or the next sweep deals with it.",
)
BATCH_TRIMMED = NoticeTemplate(
    "batch-trimmed",
    "This older batch no longer has the facts of {sessions:count:session} that stayed, so it leaves them out.",
    "这个较早的批次不再保存当时留下的 {sessions:,} 个会话的信息，因此不会列出或重新判断它们。",
)

# Review.
IN_DRY_RUN = NoticeTemplate(
    "in-dry-run",
    "The policy is in dry run, so nothing was moved.",
    "策略处于试运行状态，因此没有移动任何会话。",
    "turn-off-dry-run",
    "Set `dryRun: false`, or add --no-dry-run.",
)
NOTHING_PENDING = NoticeTemplate(
    "nothing-pending",
    '"{name}" is not pending, and no other batch is.',
    "“{name}”不是待提交的批次，也没有其他待提交的批次。",
    "plan",
    "Stage one with `coldstore plan`.",
)
OTHER_IS_PENDING = NoticeTemplate(
    "other-is-pending",
    '"{name}" is not the pending batch: {batch} is. Review that one, or plan again.',
    "待提交的批次是 {batch}，不是“{name}”。请审阅该批次，或重新生成计划。",
    "review",
)
DIFFERS_FROM_PENDING = NoticeTemplate(
    "differs-from-pending",
    "{name} differs from the pending batch, so one of them was edited. Plan again.",
    "{name} 与待提交的批次不一致，其中一个被改动过。请重新生成计划。",
    "plan",
)
IS_A_SIMULATION = NoticeTemplate(
    "is-a-simulation",
    "Batch {batch} is a simulation, which is never executed.",
    "批次 {batch} 只是模拟，不能执行。",
    "plan",
)
PLAN_NOT_SIGNED = NoticeTemplate(
    "plan-not-signed",
    "Plan {batch} was made with --now or by an earlier coldstore, so it cannot be committed. Plan again.",
    "计划 {batch} 是用 --now 或旧版 coldstore 生成的，无法提交。请重新生成计划。",
    "plan",
)
PLAN_SIGNATURE_INVALID = NoticeTemplate(
    "plan-signature-invalid",
    "Plan {batch} was made in another home, or has been edited, so nothing was done. Commit the original file in the "
    "home that made it, or plan again.",
    "计划 {batch} 来自另一个主目录，或已被改动，因此没有执行。请在生成它的主目录中提交原文件，或重新生成计划。",
    "plan",
)
POLICY_DIFFERS_FROM_APPROVED = NoticeTemplate(
    "policy-differs-from-approved",
    "This home's policy differs from the reviewed one in {keys}. Only what both allow was done.",
    "此主目录的策略在 {keys} 上与审阅过的策略不同。只执行了两者都允许的操作。",
    next_step="--policy names the reviewed file.",
)
NO_LONGER_PENDING = NoticeTemplate(
    "no-longer-pending",
    "Batch {batch} is no longer the pending one, so nothing was discarded.",
    "批次 {batch} 已不再待提交，因此没有放弃任何计划。",
    "review",
)
NOTHING_TO_UNDO = NoticeTemplate(
    "nothing-to-undo", "No session is still cold from that batch.", "该批次冻结的会话都已不在冷存储中。"
)

# Batch results.
NOT_FROZEN = NoticeTemplate("not-frozen", "Not frozen: {id:session}. {cause}", "未能冻结：{id:session}。{cause}")
STEP_FAILED = NoticeTemplate("step-failed", "{cause}", "有一步没有成功：{cause}")
STEP_POSTPONED = NoticeTemplate("step-postponed", "{cause}", "有一步留待以后再做：{cause}")
NOT_NOTIFIED = NoticeTemplate("not-notified", "{cause}", "通知没有送达：{cause}")
MAINTENANCE_DUE = NoticeTemplate(
    "maintenance-due",
    "Maintenance is due: run `coldstore run maintenance`, or it runs before notify.",
    "维护尚未执行：可运行 `coldstore run maintenance`，否则将在 notify 之前执行。",
)
MAINTENANCE_RAN = NoticeTemplate(
    "maintenance-ran",
    "Ran maintenance (attachments, verification, packing and backup, as far as each was due).",
    "已执行维护（按需保存附件、校验、打包和备份）。",
)
POLICY_DIFFERS = NoticeTemplate(
    "policy-differs",
    "The policy now differs from the plan's in {keys}.",
    "当前策略的 {keys} 与生成计划时不同。",
    "plan",
    "`replay --execute` tries again.",
)
OVER_SESSION_BUDGET = NoticeTemplate(
    "over-session-budget",
    "More than the budget of {limit:count:session} stay live: {sessions:,}.",
    "仍会留下 {sessions:,} 个会话，超出了 {limit:,} 个的上限。",
    "settings",
)
OVER_SIZE_BUDGET = NoticeTemplate(
    "over-size-budget",
    "More than the budget of {limit:size} stays live: {size:size}.",
    "仍会留下 {size:size}，超出了 {limit:size} 的上限。",
    "settings",
)
UNUSED_RULE = NoticeTemplate(
    "unused-rule",
    "Rule {rule} is the first match for no live session.",
    "第 {rule} 条规则对任何活跃会话都不起作用。",
    "settings",
)
UNUSED_CWD_RULE = NoticeTemplate(
    "unused-cwd-rule",
    "Rule {rule} is the first match for no live session. `DIR/**` matches a directory and all below it.",
    "第 {rule} 条规则对任何活跃会话都不起作用。“目录/**”可匹配一个目录及其下的所有内容。",
    "settings",
)

# Status.
SWEEP_FAILED = NoticeTemplate(
    "sweep-failed",
    "The sweep of {when} failed, and none has succeeded since: {cause}",
    "{when} 的清理失败了，此后也没有成功过：{cause}",
)
PLUGIN_STILL_LOADED = NoticeTemplate(
    "old-plugin-still-loaded",
    "DSH still loads the old plugin, so nothing can be written.",
    "DSH 仍在加载旧插件，因此无法写入。请先停止 DSH，再移除该插件。",
    next_step="{steps}",
)
PLUGIN_BATCH_IGNORED = NoticeTemplate(
    "plugin-batch-ignored",
    "The old plugin left a staged batch in pending.json. It is ignored.",
    "旧插件在 pending.json 中留下了一个批次，它不会被执行。",
    "plan",
    "`coldstore plan` stages a new one.",
)
WORKSPACES_OWED = NoticeTemplate(
    "workspaces-owed",
    "{sessions:count:restored session} will rejoin a workspace at the first run while DSH is stopped.",
    "{sessions:,} 个已恢复的会话将在 DSH 停止后的下一次运行时回到各自的工作区。",
)
LEFT_OUT_OF_USAGE = NoticeTemplate(
    "left-out-of-usage",
    "Left out: {sessions:count:session} that cannot be read.",
    "未计入 {sessions:,} 个无法读取的会话。",
    next_step="`coldstore doctor` says why.",
)

# Starting.
COLD_ROOT_NOT_IN_POLICY = NoticeTemplate(
    "cold-root-not-in-policy",
    "The policy names another cold root.",
    "策略指定的是另一个冷存储目录。",
    next_step="To use this one without --cold, set `coldRoot: {root}` in the policy.",
)
REMARK = NoticeTemplate("remark", "{text}", "请注意：{text}")

# yaml-language-server: $schema=../../docs/schemas/policy.schema.json
#
# For people who do not keep sessions forever. Star a session to keep it. Read `coldstore plan` before you end the dry run.
dryRun: true
# A family with a live subagent never expires, so subagents must freeze with their parent.
keepSubagents: false
deleteAfterDays: 365
emptyTrashAfterDays: 30
rules:
  # Frozen as usual, and never deleted.
  - cwd: ~/work/thesis/**
    deleteAfterDays: null
  - cwd: ~/scratch/**
    retainDays: 1
    deleteAfterDays: 30

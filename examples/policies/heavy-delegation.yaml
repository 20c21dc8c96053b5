# yaml-language-server: $schema=../../docs/schemas/policy.schema.json
#
# For people whose agents delegate a lot, so that most sessions are subagents.
# A family moves as one, and restoring any member brings all of it back.
dryRun: true
retainDays: 5
keepSubagents: false

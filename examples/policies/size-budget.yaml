# yaml-language-server: $schema=../../docs/schemas/policy.schema.json
#
# For a small disk or a slow session list. Sessions stay for two months while there is`reserve` | space;
# past either budget, the oldest move early.
dryRun: true
retainDays: 60
maxLiveSessions: 300
maxLiveBytes: 500 MiB
keepSubagents: false

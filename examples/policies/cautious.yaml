# yaml-language-server: $schema=../../docs/schemas/policy.schema.json
#
# For people who often go back to old sessions, or who are trying coldstore for the first time.
dryRun: true
retainDays: 90
minIdleMs: 604800000  # a week: merely viewing a session keeps it that long
sweepOnBoot: false
sweepIntervalMinutes: 10080  # weekly
keepBatches: 1000

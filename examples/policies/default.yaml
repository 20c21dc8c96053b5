# yaml-language-server: $schema=../../docs/schemas/policy.schema.json
#
# For one person who works in DSH's web UI. These are the defaults, written out.
# Look at what `coldstore sweep` would move, then set dryRun to false.
dryRun: true
retainDays: 7
minIdleMs: 3600000
keepPinned: true
keepStarred: true
keepUnread: true
keepGoals: true
keepTodos: true
keepScheduled: true
keepSubagents: true
keepNamed: true
keepReferenced: true
packAfterDays: 30

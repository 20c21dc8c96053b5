# yaml-language-server: $schema=../../docs/schemas/policy.schema.json
#
# For a CI runner or a server, where scripts start every session and nobody opens the web UI.
dryRun: true
retainDays: 1
keepUnread: false  # nobody is going to open them
keepTodos: false  # a run that stopped halfway is not continued
keepGoals: false
keepSubagents: false
keepNamed: true  # a script that asks for its id again would silently start empty
sweepIntervalMinutes: 60
# To be told of each sweep, set COLDSTORE_NOTIFY_URLS from your CI's secrets.
# On a server, set notifyUrls here instead, and heartbeatUrl to hear when the sweeps stop.

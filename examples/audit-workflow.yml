# A GitHub Actions workflow that audits a plan, and applies it after the merge. Copy it to .github/workflows/.
# The repository holds policy.yaml, and a plan.json made on the machine with the DSH home:
#
#   coldstore plan --policy policy.yaml --redact --out plan.json
#
# Set the repository variable COLDSTORE_SOURCE to where your clone of coldstore is, as git+https://….
# The apply job needs a self-hosted runner, which runs as the owner of that home and has coldstore on its
# PATH. Use it only in a private repository. Without a runner, remove the job and run its command on that machine yourself.
name: Audit and apply the sweep plan

on:
  pull_request:
    paths: [plan.json, policy.yaml]
  push:
    branches: [main]
    paths: [plan.json]

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - run: pip install "$SOURCE"
        env:
          SOURCE: ${{ vars.COLDSTORE_SOURCE }}
      - name: Audit
        run: >-
          coldstore audit plan.json --policy policy.yaml --max-sessions 500 --max-bytes 2GB
          --format markdown >> "$GITHUB_STEP_SUMMARY"

  apply:
    if: github.event_name == 'push'
    needs: audit
    runs-on: self-hosted  # the machine that has the DSH home
    steps:
      - uses: actions/checkout@v4
      - name: Apply
        run: coldstore commit plan.json --policy policy.yaml --no-dry-run

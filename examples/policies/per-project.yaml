# yaml-language-server: $schema=../../docs/schemas/policy.schema.json
#
# For people whose projects deserve different treatment. The first rule that matches decides.
dryRun: true
retainDays: 14
rules:
  - cwd: ~/work/thesis/**
    keep: true
  - archived: true
    retainDays: 0
  - cwd: ~/scratch/**
    retainDays: 1
  - cwd: ~/work/clients/*
    retainDays: 45

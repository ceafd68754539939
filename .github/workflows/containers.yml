# The store and fleet tests, with Redis and PostgreSQL started by testcontainers.
name: containers
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      DEV_SERVERS: containers
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: docker pull redis:7 && docker pull postgres:17
      - run: npm ci
      - run: npm run build:test && npm run jest -- test/stores test/fleet/jobs

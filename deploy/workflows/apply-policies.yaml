# For the policies' repository: previews each pull request, and applies each merge. See docs/guides/gitops.md.
name: Apply policies

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write

concurrency: policies-${{ github.ref }}

jobs:
  apply:
    # A runner that reaches the service, and has countersign on its PATH.
    runs-on: self-hosted
    env:
      COUNTERSIGN_CONFIG: countersign.yaml
    steps:
      - uses: actions/checkout@v5
      - run: countersign lint -f policies/
      - if: github.event_name == 'pull_request'
        run: countersign apply -f policies/ --owner platform-repo --prune --dry-run
      - if: github.event_name == 'push'
        run: countersign apply -f policies/ --owner platform-repo --prune --message "$GITHUB_SHA"

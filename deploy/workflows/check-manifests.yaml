# For an application's repository: fails a pull request whose manifests production would warn about or deny.
# It needs a grant such as {claims: {repository_id: "42"}, role: viewer, teams: [checkout]}.
name: Check manifests

on: pull_request

permissions:
  contents: read
  id-token: write
  security-events: write

jobs:
  check:
    # A runner that reaches the service, and has countersign and helm on its PATH.
    runs-on: self-hosted
    env:
      COUNTERSIGN_CONFIG: countersign.yaml
    steps:
      - uses: actions/checkout@v5
      - run: helm template shop ./chart --namespace shop > manifests.yaml
      - run: countersign check --cluster prod --namespace shop --resource manifests.yaml --fail-on warn -o sarif > countersign.sarif
      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() }}
        with:
          sarif_file: countersign.sarif

# Warns about every image under ghcr.io/acme with no SPDX SBOM from the release workflow. Attach one
# with: cosign attest --type spdxjson --predicate sbom.spdx.json IMAGE
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: sbom
spec:
  mode: warn
  images:
    - glob: ghcr.io/acme/**
  authorities:
    - name: release
      keyless:
        identities:
          - issuer: https://token.actions.githubusercontent.com
            subjectRegExp: ^https://github\.com/acme/[^/]+/\.github/workflows/release\.yaml@refs/tags/
      attestations:
        - name: sbom
          predicateType: spdxjson

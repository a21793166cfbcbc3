# Warns about every image under ghcr.io/acme that was not signed by the release workflow of one of
# acme's repositories, running for a tag.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: signed-in-ci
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

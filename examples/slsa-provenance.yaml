# Warns about every image under ghcr.io/acme with no SLSA provenance from the release workflow that
# says it was built from a tag of one of acme's repositories.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: provenance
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
        - name: provenance
          predicateType: slsaprovenance1
          policy:
            type: rego
            data: |
              package sigstore

              import rego.v1

              default isCompliant := false

              isCompliant if {
                workflow := input.predicate.buildDefinition.externalParameters.workflow
                startswith(workflow.repository, "https://github.com/acme/")
                startswith(workflow.ref, "refs/tags/")
              }

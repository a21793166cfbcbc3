# Warns about every image in this Azure registry that has no Notation signature by this subject.
# docs/guides/notation.md says how to make the Secret from a certificate in Key Vault.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: signed-by-key-vault
spec:
  mode: warn
  images:
    - glob: acme.azurecr.io/**
  authorities:
    - name: key-vault
      notation:
        trustStore:
          secretRef: {name: acr-signing-root}
        identities:
          # Put your own certificate's subject here.
          - "x509.subject: C=US, ST=WA, O=Acme, CN=acme.example"

# Warns about every image under ghcr.io/acme that is not signed with this key.
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata:
  name: signed
spec:
  mode: warn
  images:
    - glob: ghcr.io/acme/**
  authorities:
    - name: release
      key:
        # Put your own cosign.pub here.
        data: |
          -----BEGIN PUBLIC KEY-----
          MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvsCogZHyvCGQHV2GUJi/64o+6MFT
          vRRmejr1WS/+4KDkCgJ6Q8Z9M9UuVgi88MHFy6LJOw5X+re/FXGOJzYnzg==
          -----END PUBLIC KEY-----

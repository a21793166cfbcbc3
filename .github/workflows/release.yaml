name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

defaults:
  run:
    # Naming the shell turns on pipefail.
    shell: bash

jobs:
  # This job runs the dependencies' build scripts, so it may neither publish nor sign.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    # The images get their libraries from this system, as they do in the Containerfile.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() {
            grep --quiet --line-regexp --fixed-strings "$1" "$2" && return
            echo "::error::$2 lacks the line '$1'; set the version there, and tag again"
            exit 1
          }
          expect "version = \"$version\"" Cargo.toml
          for chart in deploy/helm/*/Chart.yaml; do
            expect "version: $version" "$chart"
            expect "appVersion: $version" "$chart"
          done
      - name: Update the packages whose files go into the images
        run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates libc6 libgcc-s1 tzdata
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache: false
      - run: cargo xtask images
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: |
            target/images
            target/dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # to make the release
      packages: write # to push the images and the charts
      id-token: write # to sign as this workflow
    env:
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: target
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: cosign=3.0.4 crane=0.21.6 kubernetes-helm=4.2.0
          init-shell: none
      - name: Set the names
        run: |
          echo "$MAMBA_ROOT_PREFIX/envs/release/bin" >> "$GITHUB_PATH"
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
          # A repository's name has no capitals.
          echo "PREFIX=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_ENV"
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          crane auth login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Publish the images
        run: |
          for name in countersign countersign-shim; do
            mkdir "target/$name"
            tar -xf "target/images/$name.tar" -C "target/$name"
            pinned=$(crane push "target/$name" "$PREFIX/$name:$VERSION")
            cosign sign --yes "$pinned"
          done
      - name: Publish the charts
        run: |
          for name in countersign countersign-shim; do
            # A published chart installs the published image.
            values=deploy/helm/$name/values.yaml
            sed --in-place "s|^  repository: $name\$|  repository: $PREFIX/$name|" "$values"
            grep "repository: $PREFIX/$name" "$values"
            helm package "deploy/helm/$name" --destination target
            helm push "target/$name-$VERSION.tgz" "oci://$PREFIX/charts" 2>&1 | tee target/pushed
            digest=$(sed --quiet 's/^Digest: //p' target/pushed)
            cosign sign --yes "$PREFIX/charts/$name@$digest"
          done
      - name: Publish the archives
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          for file in target/dist/*; do
            cosign sign-blob --yes --bundle "$file.sigstore.json" "$file"
          done
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." target/dist/*

#!/usr/bin/env bash
# Builds the other projects' programs that the service's image holds, into the given folder.
# Beside each it writes NAME.notices, with the licences of the Go code that is linked into it.
set -euo pipefail
export LC_ALL=C

packages=(
  cuelang.org/go/cmd/cue@v0.15.4
  github.com/awslabs/amazon-ecr-credential-helper/ecr-login/cli/docker-credential-ecr-login@v0.12.0
  github.com/GoogleCloudPlatform/docker-credential-gcr/v2@v2.1.30
  github.com/osscontainertools/docker-credential-acr@v1.0.1
)

# Prints the licence files of one module, given its path and its version.
module_notice() {
  local folder licences licence
  # The module cache writes each capital as "!" and the small letter.
  folder=$(go env GOMODCACHE)/$(sed --regexp-extended 's/[A-Z]/!\L&/g' <<<"$1@$2")
  licences=$(cd "$folder" && find . -type f -regextype posix-extended \
    -iregex '.*/(licen[cs]e|copying|notice|patents)[^/]*' -not -name '*.go' | sort)
  printf '\n==== %s %s\n' "$1" "$2"
  if [[ -z $licences ]]; then
    echo "warning: $1 $2 has no licence file; look up its terms before you publish the image" >&2
    echo "This module has no licence file."
    return
  fi
  while read -r licence; do
    printf '\n---- %s\n' "${licence#./}"
    cat "$folder/$licence"
  done <<<"$licences"
}

notices() {
  local kind module version
  printf '==== The Go standard library\n\n'
  cat "$(go env GOROOT)/LICENSE"
  go version -m "$1" | while read -r kind module version _; do
    if [[ $kind == mod || $kind == dep ]]; then
      module_notice "$module" "$version"
    fi
  done
}

out=$(realpath --canonicalize-missing "${1:?give the folder to build into}")
for package in "${packages[@]}"; do
  CGO_ENABLED=0 GOBIN=$out go install -trimpath -ldflags='-s -w' "$package"
  # Go names a program after the last part of its path that is not a major version.
  path=${package%@*}
  program=$out/$(basename "${path%/v[0-9]}")
  notices "$program" >"$program.notices"
done

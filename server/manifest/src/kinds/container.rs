//! The defaults of a container.

use super::{FIELD_REF, RESOURCE_REF, RESOURCES, SOURCE};
use crate::json::{self, Object};
use crate::shape::{Field::*, Shape};

pub const CONTAINER: Shape = Shape::of(&[
    ("env", Nested(&Shape::of(&[("valueFrom", Nested(&ENV_SOURCE))]))),
    ("envFrom", Nested(&Shape::of(&[("configMapRef", Nested(&SOURCE)), ("secretRef", Nested(&SOURCE))]))),
    ("lifecycle", Nested(&Shape::of(&[("postStart", Nested(&HOOK)), ("preStop", Nested(&HOOK))]))),
    ("livenessProbe", Nested(&PROBE)),
    ("ports", Nested(&Shape::of(&[("protocol", Text("TCP"))]))),
    ("readinessProbe", Nested(&PROBE)),
    ("resources", Always(&RESOURCES)),
    ("securityContext", Nested(&SECURITY_CONTEXT)),
    ("startupProbe", Nested(&PROBE)),
    ("terminationMessagePath", Text("/dev/termination-log")),
    ("terminationMessagePolicy", Text("File")),
])
.then(|container| default_pull_policy(container, "image", "imagePullPolicy"));

/// Of a container or of a Pod.
pub const SECURITY_CONTEXT: Shape = Shape::of(&[
    ("allowPrivilegeEscalation", Kept),
    ("fsGroup", Kept),
    ("privileged", Kept),
    ("readOnlyRootFilesystem", Kept),
    ("runAsGroup", Kept),
    ("runAsNonRoot", Kept),
    ("runAsUser", Kept),
    ("sysctls", Nested(&NAME_AND_VALUE)),
    ("windowsOptions", Nested(&Shape::of(&[("hostProcess", Kept)]))),
]);

const NAME_AND_VALUE: Shape = Shape::of(&[("value", Text(""))]);

const ENV_SOURCE: Shape = Shape::of(&[
    ("configMapKeyRef", Nested(&SOURCE)),
    ("fieldRef", Nested(&FIELD_REF)),
    ("resourceFieldRef", Nested(&RESOURCE_REF)),
    ("secretKeyRef", Nested(&SOURCE)),
]);

const PROBE: Shape = Shape::of(&[
    ("failureThreshold", NonZero(3)),
    ("grpc", Nested(&Shape::of(&[("service", Text(""))]))),
    ("httpGet", Nested(&HTTP_GET)),
    ("periodSeconds", NonZero(10)),
    ("successThreshold", NonZero(1)),
    ("timeoutSeconds", NonZero(1)),
]);

const HOOK: Shape =
    Shape::of(&[("httpGet", Nested(&HTTP_GET)), ("sleep", Nested(&Shape::of(&[("seconds", Number(0))])))]);

const HTTP_GET: Shape =
    Shape::of(&[("httpHeaders", Nested(&NAME_AND_VALUE)), ("path", Text("/")), ("scheme", Text("HTTP"))]);

pub fn default_pull_policy(object: &mut Object, image_key: &str, policy_key: &str) {
    let is_latest = json::text(object, image_key).is_some_and(is_latest);
    json::default(object, policy_key, if is_latest { "Always" } else { "IfNotPresent" });
}

/// The server finds no tag in a reference that it cannot parse, such as a template's placeholder.
fn is_latest(image: &str) -> bool {
    let (named, digest) =
        image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    let (name, tag) = match named.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (named, None),
    };
    let path = name.split_once('/').map_or(name, |(_, path)| path);
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let parses = name.chars().all(|c| is_alphanumeric(c) || "._-/:".contains(c))
        && name.split('/').all(|part| part.starts_with(is_alphanumeric) && part.ends_with(is_alphanumeric))
        && !path.contains(|c: char| c.is_ascii_uppercase() || c == ':');
    parses && tag.map_or(digest.is_none(), |tag| tag == "latest")
}

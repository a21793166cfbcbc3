//! The defaults of ServiceAccounts, roles and their bindings.

use super::SELECTOR;
use crate::json::{self, Object};
use crate::shape::{Field::*, PLAIN, Shape};

pub const RBAC: &str = "rbac.authorization.k8s.io";

pub const SERVICE_ACCOUNT: Shape = Shape::of(&[("metadata", Kept), ("automountServiceAccountToken", Kept)]);

/// `rules` is always written, as null if there are none.
pub const ROLE: Shape = Shape::of(&[
    ("metadata", Kept),
    ("aggregationRule", Nested(&Shape::of(&[("clusterRoleSelectors", Nested(&SELECTOR))]))),
])
.then(|role| {
    role.entry("rules").or_insert(serde_json::Value::Null);
});

pub const BINDING: Shape = Shape::of(&[
    ("metadata", Kept),
    ("roleRef", Always(&Shape::of(&[("apiGroup", Text(RBAC))]))),
    ("subjects", Nested(&PLAIN.then(default_subject))),
]);

fn default_subject(subject: &mut Object) {
    if matches!(json::text(subject, "kind"), Some("User" | "Group")) {
        json::default(subject, "apiGroup", RBAC);
    }
}

//! Image references, globs, label selectors, and the images inside Kubernetes objects.
//! Shared by the service and the shim, so both read a name the same way. No I/O.

mod confidential;
mod digest;
mod excerpt;
mod glob;
mod glob_index;
mod image;
mod image_globs;
mod logins;
mod object;
mod regions;
mod scope;
pub mod text;
mod transient;

pub use confidential::{Confidential, blank_env_values};
pub use digest::{Digest, DigestError};
pub use excerpt::{RESULTS_ANNOTATION, Reads};
pub use glob::{Glob, GlobError, Spellings, wildcard_match};
pub use glob_index::GlobIndex;
pub use image::{ImageRef, ImageRefError, Registry, Repository};
pub use image_globs::{Coverage, ImageGlobs};
pub use logins::{Credential, Logins};
pub use object::{Field, ImageSlot, MIRROR_ANNOTATION, Workload, WorkloadKind};
pub use scope::{LabelSelector, Labels, NamespaceScope, Operator, Requirement, ResourceMatch};
pub use transient::{family_name, is_transient};

/// The team of a workload whose labels name none.
pub const UNOWNED: &str = "unowned";

/// From the team label of a workload and of its namespace. An empty one names no team.
pub fn team<'a>(own: Option<&'a str>, of_namespace: Option<&'a str>) -> &'a str {
    [own, of_namespace].into_iter().flatten().find(|team| !team.is_empty()).unwrap_or(UNOWNED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_team_label_names_no_team() {
        assert_eq!(team(Some("web"), Some("shop")), "web");
        assert_eq!(team(Some(""), Some("shop")), "shop");
        assert_eq!(team(None, Some("")), UNOWNED);
    }
}

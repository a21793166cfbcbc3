//! What a break-glass grant does to a denial, of an image policy or a CEL policy alike.

use countersign_workload::ImageRef;

use crate::cluster::Revocation;
use crate::verdict::{Finding, Outcome, Waiver};

/// A grant that the shim has found to be in force for this request.
pub struct BreakGlassGrant<'a> {
    pub user: &'a str,
    pub reason: &'a str,
    /// The images as written. With none, it covers every image that the request has.
    pub images: &'a [String],
    /// The fingerprints of the revocations that were in force when it was given.
    pub known_revocations: &'a [String],
}

impl BreakGlassGrant<'_> {
    /// Turns a denial that it covers into a warning. A later revocation overrides the grant.
    pub fn apply(&self, finding: &mut Finding, revocations: &[Revocation]) {
        let is_known = |revocation: &Revocation| self.known_revocations.contains(&revocation.fingerprint);
        let is_overridden = finding.involves_revocation() && !revocations.iter().all(is_known);
        if !finding.denies() || is_overridden || !self.covers_image(&finding.image) {
            return;
        }
        finding.message = format!("break glass by {} ({}): {}", self.user, self.reason, finding.message);
        finding.outcome = Outcome::Warn;
        finding.waiver = Some(Waiver::BreakGlass);
    }

    /// A CEL policy's finding has no image.
    fn covers_image(&self, image: &str) -> bool {
        let is_it = |granted: &String| match (image.parse::<ImageRef>(), granted.parse::<ImageRef>()) {
            (Ok(image), Ok(granted)) => image == granted || image.is_pin_of(&granted),
            _ => granted == image,
        };
        self.images.is_empty() || image.is_empty() || self.images.iter().any(is_it)
    }
}

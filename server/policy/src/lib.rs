//! Policy documents, their validation, and the decision about an image. No I/O and no async:
//! [`plan`] says which facts a decision needs, the caller fetches them, and [`decide`] judges.

mod batch;
mod check;
mod decide;
mod documents;
mod evidence;
mod key;
mod plan;
mod read;
mod reason;
mod set;
mod verdict;

pub use batch::{Batch, SourceFile};
pub use check::{Check, Fingerprint, SignatureFormat};
pub use decide::decide;
pub use documents::{
    ClusterSettings, Document, DocumentId, ImagePolicy, Kind, Mode, NoMatch, OnOutage, Workloads,
    check_label, check_name,
};
pub use evidence::{Evidence, Fault, Rejection, Signature};
pub use key::{HashAlgorithm, KeyType, PublicKey};
pub use plan::{Facts, Need, Question, plan};
pub use read::{Problem, Severity, read_manifests};
pub use reason::Reason;
pub use set::PolicySet;
pub use verdict::{AuthorityMatch, Finding, Outcome, PolicyResult, Verdict};

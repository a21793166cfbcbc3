//! Policy documents, their validation, and the decision about an image. No I/O and no async:
//! [`advance`] says which facts a decision needs, the caller fetches them, and [`decide`] judges.

mod access;
mod batch;
mod check;
mod cluster;
mod conflicts;
mod discovery;
mod documents;
mod evidence;
mod fingerprint;
mod image;
mod overreach;
mod plan;
mod read;
mod set;
mod transition;
mod trust;
mod vap;

pub use batch::{Batch, SourceFile};
pub use check::{
    Anchors, Check, Criteria, Identity, Location, Matcher, SignatureFormat, Signer, WantedAttestation,
};
pub use conflicts::stray;
pub use discovery::{Discovery, KnownAnchor};
pub use documents::{
    ClusterSettings, Demotion, Document, DocumentId, ImagePolicy, Kind, Language, Level, Mirror,
    Prerequisite, Region, Registries, RegistrySettings, Revocation, Rollout, Wanted, Workloads, check_label,
    check_name, parse_selector,
};
pub use evidence::{Attestation, Details, Evidence, Fault, Rejection, Signature};
pub use fingerprint::Fingerprint;
pub use image::{
    Assessment, AttestationMatch, AuthorityMatch, AuthorityReport, Fact, Facts, Need, PolicyMatches,
    PolicyReport, Question, Ruling, Selection, advance, decide,
};
pub use overreach::CLUSTER_NAME_LABEL;
pub use plan::PolicyMode;
pub use read::{Problem, Severity, read_manifests};
pub use set::PolicySet;
pub use transition::{ClusterChange, Ending, Tightening, Transition};
pub use trust::{
    Certificates, HashAlgorithm, KeyType, KmsKey, Material, PublicKey, RootParts, Source, TufOrigin,
    TufRepository,
};
pub use vap::{
    Actions, Binding, Bound, CelPolicy, Failure, FailureKind, Intercept, NativePolicy, ParamRef, Request,
    ResourceName, ResourceRule, Review, Reviewed, ScanScope,
};

//! Policy documents, their validation, and the decision about an image. No I/O and no async:
//! [`advance`] says which facts a decision needs, the caller fetches them, and [`decide`] judges.

mod access;
mod batch;
mod check;
mod cluster;
mod cluster_class;
mod conflicts;
mod discovery;
mod documents;
mod evidence;
mod exceptions;
mod fingerprint;
mod image;
mod overreach;
mod plan;
mod privileged;
mod read;
mod set;
mod transition;
mod trust;
mod urls;
mod vap;

pub use batch::{Batch, SourceFile};
pub use check::{
    Anchors, Check, Criteria, Identity, Location, Matcher, SignatureFormat, Signer, WantedAttestation,
};
pub use cluster_class::ClusterClass;
pub use conflicts::stray;
pub use discovery::{Discovery, KnownAnchor};
pub use documents::{
    Channel, ChannelFormat, Claims, ClusterSettings, Demotion, Document, DocumentId, Grant, GrantedRole,
    Hidden, IdentityProvider, ImagePolicy, Kind, Language, Level, Mirror, Prerequisite, Progress, Receiver,
    Region, Registries, RegistrySettings, Revocation, Rollout, Step, Topic, Wanted, Wave, WaveProgress,
    Workloads, check_label, check_name, check_team, has_audience, parse_selector,
};
pub use evidence::{Attestation, Details, Evidence, Fault, Rejection, Signature};
pub use exceptions::pair_exceptions;
pub use fingerprint::Fingerprint;
pub use image::{
    Assessment, AttestationMatch, AuthorityMatch, AuthorityReport, Fact, Facts, Need, PolicyMatches,
    PolicyReport, Question, Ruling, Selection, advance, decide,
};
pub use overreach::CLUSTER_NAME_LABEL;
pub use plan::PolicyMode;
pub use read::{Manifest, Problem, Severity, read_manifests};
pub use set::PolicySet;
pub use transition::{ClusterChange, Ending, Tightening, Transition};
pub use trust::{
    Certificates, DistinguishedName, HashAlgorithm, KeyType, KmsKey, Material, NotationIdentity,
    NotationStores, NotationTerms, PublicKey, RootParts, SigningProfile, Source, TufOrigin, TufRepository,
};
pub use urls::{is_confidential, is_loopback};
pub use vap::{
    Actions, Binding, Bound, CelPolicy, Failure, FailureKind, Intercept, NativePolicy, ParamRef, Request,
    ResourceName, ResourceRule, Review, Reviewed, ScanScope,
};

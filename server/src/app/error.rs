//! Every way in which a use case fails, in the user's words. Detail about our insides goes to the log only.

use std::fmt::Display;

use countersign_policy::{DocumentId, Kind, Problem};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    // The service cannot do it now.
    #[error("another session holds a lock in the database; see `countersign doctor`")]
    DatabaseLocked,
    #[error("the service cannot use its database; see the service's log")]
    DatabaseUnavailable,
    #[error("this replica is behind, and cannot reach its database")]
    ReplicaBehind,
    #[error(
        "it is revoked, as revision {revision}, but it is not known which shims have heard of it; see `countersign doctor`"
    )]
    RevocationUnconfirmed { revision: i64 },
    #[error("this cluster is over its rate (--cluster-rate)")]
    OverRate,
    #[error("this cluster has its full share of requests in progress (--max-requests)")]
    OverShare,
    #[error(
        "the identity provider {0} does not answer as it should; an admin can see why with `countersign doctor`"
    )]
    ProviderUnavailable(String),
    #[error("too many sign-ins are under way; try again")]
    TooManySignIns,
    #[error("the service failed; see the service's log")]
    Internal,

    // The caller may not do it.
    #[error("the token is missing, has ended, or is not one of this fleet's")]
    UnknownToken,
    #[error("the ID token is refused: {0}")]
    IdTokenRefused(String),
    #[error("no grant lets {0} in; ask an admin to add one to the IdentityProvider")]
    NoGrant(String),
    #[error("the sign-in failed: {0}")]
    SignInFailed(String),
    #[error("a planner may not change anything; add --dry-run")]
    OnlyDryRuns,
    #[error("a viewer with teams may not make this call, which is about the whole fleet")]
    OnlyOwnTeams,
    #[error("only a viewer with teams, or an admin, may ask for an exception")]
    NeedsTeam,
    #[error("this call needs a cluster's token; use a join file from `countersign cluster add`")]
    NeedsClusterToken,
    #[error("a token with the role {0} may not make this call; use an admin's")]
    WrongRole(&'static str),
    #[error(
        "the join file of {0} is in use by another Kubernetes cluster; add this one under its own name or, if {0} was rebuilt, run `countersign cluster rotate {0} --rebuilt --out JOINFILE`"
    )]
    JoinFileInUse(String),

    // The request is wrong in itself. The text says how, and what to give instead.
    #[error("{0}")]
    InvalidInput(String),

    // The request names something that does not exist.
    #[error("no cluster is named {0:?}; see `countersign cluster list`")]
    NoCluster(String),
    #[error("there is no such {0}")]
    NothingThere(&'static str),
    #[error("the policy {0:?} has no waves; add spec.waves to its Rollout")]
    NoWaves(String),
    #[error("no such wave of {0} needs an approval; see `countersign rollout status {0}`")]
    NothingToApprove(String),
    #[error("no cluster has the labels {0}; see `countersign cluster list`")]
    NoClusterWithLabels(String),
    #[error(
        "the cluster {cluster} has no such namespace as {namespace:?}, by what its shim has reported; check the name, or leave out --namespace"
    )]
    NoNamespace { cluster: String, namespace: String },
    #[error("no {kind} is named {name:?}; see `countersign get {kind}`")]
    NoDocument { kind: Kind, name: String },
    #[error("no policy is named {0:?}; see `countersign get`")]
    NoPolicy(String),
    #[error(
        "{0} exists in none of those clusters; see spec.clusterSelector in `countersign get rollout {0} -o yaml`"
    )]
    PolicyNotInClusters(String),
    #[error("there is no revision {0}; see `countersign history`")]
    NoRevision(i64),
    #[error("no version of a Secret named {0:?} is stored")]
    NoStoredSecret(String),
    #[error("no IdentityProvider is named {0:?}")]
    NoProvider(String),
    #[error("no request is named {0:?}; see `countersign exceptions requests`")]
    NoRequest(String),
    #[error("no token is named {0:?}; see `countersign token list`")]
    NoToken(String),

    // The request would make something that exists.
    #[error("the cluster {0} exists; use its join file, or another name")]
    ClusterExists(String),
    #[error("the cluster {0} exists with other labels; see `countersign cluster label`")]
    ClusterHasOtherLabels(String),
    #[error("a token is named {0}; rotate it, or use another name")]
    TokenExists(String),
    #[error("that file holds the token {0}; give another --out")]
    FileHoldsOtherToken(String),

    // The fleet is not in a state that allows it.
    #[error("{}", describe(.0))]
    UnfitDocuments(Vec<Problem>),
    #[error("{id} is needed by {}; change or delete that first", .users.join(", "))]
    DocumentInUse { id: DocumentId, users: Vec<String> },
    #[error("the change is not known to be safe: {}; force overrides this", .0.join("; "))]
    Unsafe(Vec<String>),
    #[error("{0} is the last admin token; use `countersign token rotate {0} --overlap 0s --out FILE`")]
    LastAdminToken(String),
    #[error(
        "{place} has no namespace {namespace:?} that is {whose}; a namespace's own team label says whose it is"
    )]
    NotTeamsNamespace { place: String, namespace: String, whose: String },
    #[error("you have made this request yourself, so another admin must approve it")]
    OwnRequest,
    #[error("the request {name} waits no longer: it is {status}")]
    RequestClosed { name: String, status: &'static str },

    // Something changed while it was being done.
    #[error("the fleet's documents or labels changed meanwhile; run the command again")]
    DocumentsChanged,
    #[error("the policies have changed; start the scan again")]
    ScanOutdated,
}

/// Each way in turns these into its own status codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Unavailable,
    ResourceExhausted,
    Internal,
    Unauthenticated,
    PermissionDenied,
    InvalidArgument,
    NotFound,
    AlreadyExists,
    FailedPrecondition,
    Aborted,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::DatabaseLocked
            | Self::DatabaseUnavailable
            | Self::ReplicaBehind
            | Self::ProviderUnavailable(_)
            | Self::RevocationUnconfirmed { .. } => ErrorKind::Unavailable,
            Self::OverRate | Self::OverShare | Self::TooManySignIns => ErrorKind::ResourceExhausted,
            Self::Internal => ErrorKind::Internal,
            Self::UnknownToken | Self::IdTokenRefused(_) => ErrorKind::Unauthenticated,
            Self::NeedsClusterToken
            | Self::WrongRole(_)
            | Self::JoinFileInUse(_)
            | Self::NoGrant(_)
            | Self::OnlyDryRuns
            | Self::OnlyOwnTeams
            | Self::NeedsTeam => ErrorKind::PermissionDenied,
            Self::InvalidInput(_) => ErrorKind::InvalidArgument,
            Self::NoCluster(_)
            | Self::NothingThere(_)
            | Self::NoWaves(_)
            | Self::NothingToApprove(_)
            | Self::NoClusterWithLabels(_)
            | Self::NoNamespace { .. }
            | Self::NoDocument { .. }
            | Self::NoPolicy(_)
            | Self::PolicyNotInClusters(_)
            | Self::NoRevision(_)
            | Self::NoStoredSecret(_)
            | Self::NoProvider(_)
            | Self::NoRequest(_)
            | Self::NoToken(_) => ErrorKind::NotFound,
            Self::ClusterExists(_)
            | Self::ClusterHasOtherLabels(_)
            | Self::TokenExists(_)
            | Self::FileHoldsOtherToken(_) => ErrorKind::AlreadyExists,
            Self::UnfitDocuments(_)
            | Self::DocumentInUse { .. }
            | Self::Unsafe(_)
            | Self::SignInFailed(_)
            | Self::NotTeamsNamespace { .. }
            | Self::OwnRequest
            | Self::RequestClosed { .. }
            | Self::LastAdminToken(_) => ErrorKind::FailedPrecondition,
            Self::DocumentsChanged | Self::ScanOutdated => ErrorKind::Aborted,
        }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::InvalidInput(message.into())
    }

    /// Says that a name or a label breaks a rule.
    pub fn invalid(text: &str, rule: &str) -> Self {
        Self::input(format!("{text:?} is not valid: {rule}"))
    }

    /// Logs the cause, which the caller is not told.
    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("{cause:#}");
        Self::Internal
    }
}

impl From<countersign_store::Error> for Error {
    /// Logs the cause, which the caller is not told.
    fn from(cause: countersign_store::Error) -> Self {
        tracing::error!("database: {cause}");
        if cause.is_contention() { Self::DatabaseLocked } else { Self::DatabaseUnavailable }
    }
}

fn describe(problems: &[Problem]) -> String {
    let lines: Vec<_> =
        problems.iter().map(|problem| format!("{}: {}", problem.file, problem.message)).collect();
    lines.join("; ")
}

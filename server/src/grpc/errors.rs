//! The one place where a use case's error becomes a gRPC status.

use tonic::{Code, Status};

use crate::app::Error;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(code(&error), error.to_string())
    }
}

fn code(error: &Error) -> Code {
    match error {
        Error::DatabaseLocked
        | Error::DatabaseUnavailable
        | Error::ReplicaBehind
        | Error::ProviderUnavailable(_)
        | Error::RevocationUnconfirmed { .. } => Code::Unavailable,
        Error::OverRate | Error::OverShare | Error::TooManySignIns => Code::ResourceExhausted,
        Error::Internal => Code::Internal,
        Error::UnknownToken | Error::IdTokenRefused(_) => Code::Unauthenticated,
        Error::NeedsClusterToken
        | Error::WrongRole(_)
        | Error::JoinFileInUse(_)
        | Error::NoGrant(_)
        | Error::OnlyDryRuns
        | Error::OnlyOwnTeams
        | Error::NeedsTeam => Code::PermissionDenied,
        Error::InvalidInput(_) => Code::InvalidArgument,
        Error::NoCluster(_)
        | Error::NoWaves(_)
        | Error::NothingToApprove(_)
        | Error::NoClusterWithLabels(_)
        | Error::NoNamespace { .. }
        | Error::NoDocument { .. }
        | Error::NoPolicy(_)
        | Error::PolicyNotInClusters(_)
        | Error::NoRevision(_)
        | Error::NoStoredSecret(_)
        | Error::NoProvider(_)
        | Error::NoRequest(_)
        | Error::NoToken(_) => Code::NotFound,
        Error::ClusterExists(_)
        | Error::ClusterHasOtherLabels(_)
        | Error::TokenExists(_)
        | Error::FileHoldsOtherToken(_) => Code::AlreadyExists,
        Error::UnfitDocuments(_)
        | Error::DocumentInUse { .. }
        | Error::Unsafe(_)
        | Error::SignInFailed(_)
        | Error::NotTeamsNamespace { .. }
        | Error::OwnRequest
        | Error::RequestClosed { .. }
        | Error::LastAdminToken(_) => Code::FailedPrecondition,
        Error::DocumentsChanged | Error::ScanOutdated => Code::Aborted,
    }
}

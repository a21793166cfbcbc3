//! How failures look to gRPC clients. Detail about our insides goes to the log only.

use std::fmt::Display;

use tonic::Status;

pub(super) fn database(error: countersign_store::Error) -> Status {
    tracing::error!("database: {error}");
    Status::unavailable("the service cannot use its database; see the service's log")
}

pub(super) fn internal(error: impl Display) -> Status {
    tracing::error!("{error:#}");
    Status::internal("the service failed; see the service's log")
}

pub(super) fn unknown_token() -> Status {
    Status::unauthenticated("the token is missing or is not one of this fleet's")
}

pub(super) fn wrong_role(needs_cluster: bool) -> Status {
    Status::permission_denied(if needs_cluster {
        "this call needs a cluster's token; use a join file from `countersign cluster add`"
    } else {
        "this call needs an admin token; use admin.yaml from the service's data folder"
    })
}

pub(super) fn no_cluster(name: &str) -> Status {
    Status::not_found(format!("no cluster is named {name:?}; see `countersign cluster list`"))
}

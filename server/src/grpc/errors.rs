//! How failures look to gRPC clients. Detail about our insides goes to the log only.

use std::fmt::Display;

use tonic::Status;

pub(super) fn database(error: countersign_store::Error) -> Status {
    tracing::error!("database: {error}");
    if error.is_contention() {
        return Status::unavailable("another session holds a lock in the database; see `countersign doctor`");
    }
    Status::unavailable("the service cannot use its database; see the service's log")
}

pub(super) fn internal(error: impl Display) -> Status {
    tracing::error!("{error:#}");
    Status::internal("the service failed; see the service's log")
}

pub(super) fn unknown_token() -> Status {
    Status::unauthenticated("the token is missing, has ended, or is not one of this fleet's")
}

pub(super) fn wrong_role(needs_cluster: bool, role: countersign_store::Role) -> Status {
    Status::permission_denied(match needs_cluster {
        true => {
            "this call needs a cluster's token; use a join file from `countersign cluster add`".to_owned()
        }
        false => format!("a token with the role {} may not make this call; use an admin's", role.as_str()),
    })
}

pub(super) fn other_cluster(name: &str) -> Status {
    Status::permission_denied(format!(
        "the join file of {name} is in use by another Kubernetes cluster; add this one under its own name or, if {name} was rebuilt, run `countersign cluster rotate {name} --rebuilt --out JOINFILE`"
    ))
}

pub(super) fn invalid(text: &str, rule: &str) -> Status {
    Status::invalid_argument(format!("{text:?} is not valid: {rule}"))
}

pub(super) fn no_cluster(name: &str) -> Status {
    Status::not_found(format!("no cluster is named {name:?}; see `countersign cluster list`"))
}

pub(super) fn unfit(problems: Vec<countersign_policy::Problem>) -> Status {
    Status::failed_precondition(
        problems
            .iter()
            .map(|problem| format!("{}: {}", problem.file, problem.message))
            .collect::<Vec<_>>()
            .join("; "),
    )
}

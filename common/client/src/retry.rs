//! Calls that an API server is waiting for.

use countersign_decision::{Cause, Reason};
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Request, Response, Status};

use crate::Connection;

/// Why the service gave no verdict.
#[derive(Clone)]
pub struct NoAnswer {
    pub cause: String,
    /// False where it refused this request, which a requester could bring about.
    pub is_outage: bool,
}

impl NoAnswer {
    /// What a finding says of it. The cause of an outage is for the log, and not for the requester.
    pub fn fault(&self) -> Cause {
        match self.is_outage {
            true => Cause::new(Reason::ServiceUnreachable, "It could not be checked"),
            false => Cause::new(Reason::OverLimit, &self.cause),
        }
    }
}

/// Each replica is tried once, and the first twice,
/// since its connection may have been from before a restart.
pub async fn call_by<Q: Clone, A, F>(
    connection: &Connection,
    deadline: Instant,
    question: &Q,
    send: impl Fn(Request<Q>) -> F,
) -> Result<A, NoAnswer>
where
    F: Future<Output = Result<Response<A>, Status>>,
{
    let mut tries = connection.replica_count();
    loop {
        let mut request = Request::new(question.clone());
        request.set_timeout(deadline.saturating_duration_since(Instant::now()));
        let status = match timeout_at(deadline, send(request)).await {
            Ok(Ok(reply)) => return Ok(reply.into_inner()),
            Ok(Err(status)) => status,
            Err(_) => {
                return Err(NoAnswer { cause: "it did not answer in time".to_owned(), is_outage: true });
            }
        };
        // Only a status that was made on this side has a source.
        let is_transport = std::error::Error::source(&status).is_some();
        let may_try_another = is_transport || status.code() == Code::Unavailable;
        if tries == 0 || !may_try_another {
            let is_refusal = !is_transport
                && matches!(
                    status.code(),
                    Code::ResourceExhausted | Code::InvalidArgument | Code::OutOfRange
                );
            return Err(NoAnswer { cause: describe(&status), is_outage: !is_refusal });
        }
        tries -= 1;
    }
}

/// Why a call failed: the service's own words, or the innermost cause of a failure on this side.
pub fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |&cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

//! Calls to the service that an API server is waiting for.

use tokio::time::{Instant, timeout_at};
use tonic::{Request, Response, Status};

#[derive(Clone, Default)]
pub struct Link;

impl Link {
    /// The error says why there is no answer.
    pub async fn call<Q, A, F: Future<Output = Result<Response<A>, Status>>>(
        &self,
        deadline: Instant,
        question: Q,
        send: impl Fn(Request<Q>) -> F,
    ) -> Result<A, String> {
        let mut request = Request::new(question);
        request.set_timeout(deadline.saturating_duration_since(Instant::now()));
        match timeout_at(deadline, send(request)).await {
            Ok(reply) => {
                reply.map(Response::into_inner).map_err(|status| countersign_proto::describe(&status))
            }
            Err(_) => Err("it did not answer in time".to_owned()),
        }
    }
}

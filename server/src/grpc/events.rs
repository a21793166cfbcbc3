//! Lists the stored events.

use countersign_proto::to_timestamp;
use countersign_proto::v1::event_service_server::EventService;
use countersign_proto::v1::{self, ListEventsRequest, Outcome};
use countersign_store::{EventFilter, EventFinding, ListedEvent};
use futures::stream::{BoxStream, TryStreamExt as _};
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::events::RESULTS;
use crate::app::reports::filter;

#[tonic::async_trait]
impl EventService for Api {
    type ListEventsStream = BoxStream<'static, Result<v1::Event, Status>>;

    async fn list_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Result<Response<Self::ListEventsStream>, Status> {
        let principal = auth::principal(&request)?;
        let view = self.view(&request)?;
        let request = request.into_inner();
        let filter = EventFilter {
            workload: None,
            place: filter(&request.cluster, &request.namespace, &request.team, &request.policy),
            since: convert::time(request.since)?,
            until: convert::time(request.until)?,
            result: convert::choice(&request.result, &RESULTS)?,
            reason: convert::searched(&request.reason),
            name: convert::searched(&request.name),
            image: convert::searched(&request.image),
        };
        let events = view.list_events(filter, convert::limit(request.limit)).await?;
        let events = events.map_ok(from_row).map_err(Status::from);
        Ok(Response::new(auth::while_valid(&self.app.fleet, principal, events)))
    }
}

fn from_row(ListedEvent { cluster, event, .. }: ListedEvent) -> v1::Event {
    let outcome = |word: &str| {
        let mut outcomes = [Outcome::Allow, Outcome::Warn, Outcome::Deny].into_iter();
        outcomes.find(|outcome| outcome.word() == word).unwrap_or_default().into()
    };
    let finding =
        |EventFinding { policy, image, reason, message, result, container, exception }| v1::Finding {
            policy,
            image,
            reason,
            message,
            outcome: outcome(&result),
            container,
            exception,
            ..v1::Finding::default()
        };
    v1::Event {
        id: event.uid,
        time: Some(to_timestamp(event.time)),
        cluster,
        namespace: event.namespace,
        kind: event.kind,
        name: event.name,
        user: event.username,
        workload_kind: event.workload_kind,
        workload_name: event.workload_name,
        team: event.team,
        outcome: outcome(&event.result),
        findings: event.findings.into_iter().map(finding).collect(),
        passed_policies: Vec::new(),
        revision: event.revision,
        degraded: event.degraded,
        admission: None,
    }
}

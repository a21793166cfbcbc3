//! Says why an image passes or fails.

use countersign_policy::{Place, Question, Subject};
use countersign_proto::v1::explain_service_server::ExplainService;
use countersign_proto::v1::{ExplainRequest, Explanation, Outcome};
use countersign_workload::Labels;
use tonic::{Request, Response, Status};

use super::{Api, deadline, errors};
use crate::engine::Purpose;
use crate::scan::Item;
use crate::wire;

#[tonic::async_trait]
impl ExplainService for Api {
    async fn explain(&self, request: Request<ExplainRequest>) -> Result<Response<Explanation>, Status> {
        let (snapshot, due) = (self.fleet.now(), deadline::of(&request));
        let ExplainRequest { image, cluster, namespace } = request.into_inner();
        let cluster = (!cluster.is_empty())
            .then(|| snapshot.cluster_named(&cluster).ok_or_else(|| errors::no_cluster(&cluster)))
            .transpose()?;
        let mut place = Place { namespace: &namespace, ..Place::nowhere() };
        let mut labels = None;
        if let Some(cluster) = cluster {
            (place.cluster, place.cluster_labels) = (&cluster.name, &cluster.labels);
            let neighbour =
                self.store.workload_in(cluster.id, &wire::storable(&namespace)).await.ok().flatten();
            labels = neighbour
                .and_then(|stored| Item::read(&snapshot, &stored))
                .map(|item| item.reported.namespace_labels);
        }
        let named = Labels::from([("kubernetes.io/metadata.name".to_owned(), namespace.clone())]);
        place.namespace_labels = Some(labels.as_ref().unwrap_or(&named));
        let settings = snapshot.policies.settings(place.cluster_labels);
        if !settings.namespaces.covers(&namespace, labels.as_ref()) {
            let skipped = format!("the cluster's settings leave out the namespace {namespace}");
            return Ok(Response::new(Explanation {
                outcome: Outcome::Allow.into(),
                skipped,
                ..Explanation::default()
            }));
        }
        let subject = Subject::bare();
        let question = Question::new(&snapshot.policies, place, &subject, &image);
        Ok(Response::new(wire::explanation(
            &image,
            &self.engine.judge(&question, Purpose::Request, Vec::new(), due).await,
        )))
    }
}

//! Says why an image passes or fails.

use countersign_policy::{
    AuthorityReport, Evidence, Place, PolicyReport, Question, Rejection, Signature, Subject, Verdict,
};
use countersign_proto::v1::explain_service_server::ExplainService;
use countersign_proto::v1::{
    AuthorityExplanation, ExplainRequest, Explanation, Outcome, PolicyExplanation, SignatureExplanation,
};
use countersign_workload::Labels;
use tonic::{Request, Response, Status};

use super::{Api, deadline, errors, wire};
use crate::engine::Purpose;
use crate::scan::Item;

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
        Ok(Response::new(explanation(
            &image,
            &self.engine.judge(&question, Purpose::Request, Vec::new(), due).await,
        )))
    }
}

pub fn explanation(written: &str, verdict: &Verdict) -> Explanation {
    let brief = wire::verdict(written, verdict);
    let policies = verdict.policies.iter().map(policy).collect();
    Explanation {
        digest: brief.digest,
        outcome: brief.outcome,
        findings: brief.findings,
        policies,
        skipped: String::new(),
    }
}

fn policy(report: &PolicyReport) -> PolicyExplanation {
    let (passed, reason, detail) = result(report.result.as_ref().err());
    let authorities = report.authorities.iter().map(authority).collect();
    PolicyExplanation {
        name: report.name.clone(),
        mode: report.mode.as_str().to_owned(),
        passed,
        reason,
        detail,
        authorities,
    }
}

fn authority(report: &AuthorityReport) -> AuthorityExplanation {
    let (passed, reason, detail) = result(report.result.as_ref().err());
    let signatures = report.evidence.as_deref().map(signatures).unwrap_or_default();
    AuthorityExplanation { name: report.name.clone(), passed, reason, detail, signatures }
}

fn signatures(evidence: &Evidence) -> Vec<SignatureExplanation> {
    let explain = |signature: Option<&Signature>, predicate_type: Option<&String>, why| {
        let (signature, (passed, reason, detail)) = (signature.cloned().unwrap_or_default(), result(why));
        let claim = |name| signature.claims.get(name).cloned().unwrap_or_default();
        SignatureExplanation {
            format: signature.format.map(|format| format.as_str().to_owned()).unwrap_or_default(),
            predicate_type: predicate_type.cloned().unwrap_or_default(),
            subject: claim("subject"),
            issuer: claim("issuer"),
            id: signature.id,
            passed,
            reason,
            detail,
        }
    };
    let valid = evidence.signatures.iter().map(|signature| explain(Some(signature), None, None));
    let attested = evidence
        .attestations
        .iter()
        .map(|found| explain(Some(&found.signature), Some(&found.predicate_type), None));
    let rejected = evidence
        .rejections
        .iter()
        .map(|why| explain(why.signature.as_deref(), why.predicate_type.as_ref(), Some(why)));
    valid.chain(attested).chain(rejected).collect()
}

fn result(why: Option<&Rejection>) -> (bool, String, String) {
    why.map_or((true, String::new(), String::new()), |why| {
        (false, why.reason.code().to_owned(), why.detail.clone())
    })
}

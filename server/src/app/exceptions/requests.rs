//! A team asks for an Exception within its own namespace, and an admin answers.

use std::collections::BTreeSet;

use countersign_decision::{Exception, WorkloadName};
use countersign_policy::{Document, Fingerprint, Problem, Topic};
use countersign_store::{
    AuditedChange, Author, NewRequest, Notice, RequestAnswer, RequestStatus, StoredRequest,
};
use countersign_workload::UNOWNED;
use countersign_workload::text::one_line;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::list::describe;
use crate::app::access::{Caller, Right};
use crate::app::documents::Edit;
use crate::app::notices::notice;
use crate::app::{App, Error, Result, View};
use crate::wire::storable;

/// The owner of approved Exceptions. No `--owner` can have this name, so no `--prune` deletes them.
const OWNER: &str = "(request)";
const MAX_REQUEST_BYTES: usize = 8000;
const MAX_WAITING: usize = 100;

pub struct ExceptionRequest {
    pub policy: String,
    pub namespace: String,
    /// With none, it is for every cluster in which the namespace is the team's.
    pub clusters: Vec<String>,
    pub workload: Option<WorkloadName>,
    pub images: Vec<String>,
    pub reason: String,
    pub expires: Timestamp,
}

pub struct ListedRequest {
    pub stored: StoredRequest,
    pub policy: String,
    pub scope: String,
    pub reason: String,
}

pub struct Requested {
    pub request: ListedRequest,
    pub warnings: Vec<String>,
}

impl App {
    pub async fn request_exception(&self, caller: &Caller, request: &ExceptionRequest) -> Result<Requested> {
        let author = Author { message: one_line(&request.reason), ..caller.author(Right::RequestException)? };
        let view = self.view(&caller.principal)?;
        if request.expires <= Timestamp::now() {
            return Err(Error::input("that end has passed; give a later --expires"));
        }
        self.fleet.catch_up().await;
        let (team, clusters) = view.team_and_clusters(&request.namespace, &request.clusters).await?;
        let waiting = self.store.requests(None, Some(std::slice::from_ref(&team)), Some(0)).await?;
        if waiting.len() >= MAX_WAITING {
            return Err(Error::input(format!(
                "{team} has {MAX_WAITING} requests waiting; have those answered first"
            )));
        }

        let name = &format!("requested-{}-{:08x}", request.namespace, rand::random::<u32>());
        let (body, terms) = &request.document(name, &clusters)?;
        let (_, exception) = read(body)?;
        let subject = &format!(
            "{name} ({} until {:.0}: {})",
            exception.policy,
            exception.expires,
            describe(&exception)
        );
        let detail = format!("{} asks for {subject}. Reason: {}", author.name, request.reason);
        let notice = Notice { team: team.clone(), ..notice(Topic::Requests, ["", name], &detail) };
        let new = NewRequest {
            name,
            team: &team,
            body,
            expires: request.expires,
            terms,
            requester_id: &caller.principal.id(),
        };
        let change = AuditedChange { author: &author, action: "exceptions request", subject };
        let name = self.store.add_request(&new, change, notice).await?;

        let mut warnings = Vec::new();
        // This is all that a team is told, since the name may be that of another team's policy.
        if !view.has_policy(&request.policy).await? {
            warnings.push(format!(
                "no policy named {} has judged a workload of {team} yet; check the name",
                request.policy
            ));
        }
        Ok(Requested { request: self.request_named(&name).await?, warnings })
    }

    /// Giving the same answer again changes nothing.
    pub async fn answer_request(&self, caller: &Caller, name: &str, approves: bool) -> Result<Requested> {
        let author = &caller.author(Right::Administer)?;
        let request = self.request_named(&storable(name)).await?;
        let stored = &request.stored;
        let status = if approves { RequestStatus::Approved } else { RequestStatus::Rejected };
        if stored.status == status {
            return Ok(Requested { request, warnings: Vec::new() });
        }
        if stored.status != RequestStatus::Pending {
            return Err(Error::RequestClosed { name: stored.name.clone(), status: stored.status.as_str() });
        }
        if approves {
            self.check_approval(caller, stored).await?;
        }

        let mut edit = Edit::begin(self).await?;
        let answer = RequestAnswer { name, status, answered_by: &author.name, answer: &author.message };
        if !edit.answer_request(&answer).await? {
            return Err(Error::DocumentsChanged);
        }
        let detail = format!("{} has {} it. {}", author.name, status.as_str(), author.message);
        edit.notices
            .push(Notice { team: stored.team.clone(), ..notice(Topic::Answers, ["", name], &detail) });
        let mut warnings = Vec::new();
        if approves {
            warnings = put_exception(&mut edit, &stored.body)?;
        } else {
            edit.record(AuditedChange { author, action: "exceptions reject", subject: name }).await?;
        }
        edit.commit(self, author, "exceptions approve").await?;
        if approves {
            let (document, _) = read(&stored.body)?;
            warnings.extend(
                self.unmatched_exceptions(&[document]).await.into_iter().map(|problem| problem.message),
            );
        }
        Ok(Requested { request: self.request_named(name).await?, warnings })
    }

    async fn check_approval(&self, caller: &Caller, request: &StoredRequest) -> Result<()> {
        if request.requester_id == caller.principal.id() {
            return Err(Error::OwnRequest);
        }
        // The namespace may have gone to another team since.
        self.fleet.catch_up().await;
        let (_, exception) = read(&request.body)?;
        let namespace = exception.scope.namespaces.concat();
        let (team, _) = self.whole_view().team_and_clusters(&namespace, &exception.clusters).await?;
        if team != request.team {
            let whose = format!("{}'s", request.team);
            return Err(Error::NotTeamsNamespace { place: "the fleet".to_owned(), namespace, whose });
        }
        Ok(())
    }

    async fn request_named(&self, name: &str) -> Result<ListedRequest> {
        let stored = self.store.requests(Some(name), None, None).await?.pop();
        listed(stored.ok_or_else(|| Error::NoRequest(name.to_owned()))?)
    }
}

impl View<'_> {
    /// Those that wait come first, and then the newest.
    pub async fn requests(&self, limit: Option<u32>) -> Result<Vec<ListedRequest>> {
        let mut requests = self.waiting_requests(limit).await?;
        requests.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(requests)
    }

    /// Lists all that wait, and then as many of the newest others as `most_closed` allows.
    pub async fn waiting_requests(&self, most_closed: Option<u32>) -> Result<Vec<ListedRequest>> {
        self.store.requests(None, self.teams(), most_closed).await?.into_iter().map(listed).collect()
    }

    /// Returns whose a namespace is, and in which clusters. The same name may be another team's elsewhere,
    /// so an Exception that is asked for always names its clusters.
    pub(in crate::app) async fn team_and_clusters(
        &self,
        namespace: &str,
        asked: &[String],
    ) -> Result<(String, Vec<String>)> {
        let snapshot = self.fleet.now();
        let mut found = self.app.namespaces_named(&snapshot, &[storable(namespace)]).await?;
        found.retain(|found| asked.is_empty() || asked.contains(&found.cluster.name));
        found.retain(|found| self.teams().is_none() || self.owns(found));
        let clusters = BTreeSet::from_iter(found.iter().map(|found| found.cluster.name.clone()));

        let lacking = asked.iter().find(|name| !clusters.contains(*name));
        if lacking.is_some() || found.is_empty() {
            return Err(Error::NotTeamsNamespace {
                place: lacking.map_or_else(
                    || "the fleet".to_owned(),
                    |name| format!("the cluster {:?}", storable(name)),
                ),
                namespace: storable(namespace),
                whose: if self.teams().is_some() { "your team's" } else { "known" }.to_owned(),
            });
        }
        let teams = BTreeSet::from_iter(found.iter().map(|found| found.team.as_deref().unwrap_or(UNOWNED)));
        match Vec::from_iter(teams).as_slice() {
            [team] => Ok(((*team).to_owned(), Vec::from_iter(clusters))),
            _ => Err(Error::input("that namespace is not the same team's in every cluster; give --cluster")),
        }
    }
}

impl ExceptionRequest {
    /// Returns the Exception, and a hash that is the same for a request that differs only in its hour.
    fn document(&self, name: &str, clusters: &[String]) -> Result<(Value, String)> {
        let mut spec = serde_json::Map::new();
        spec.insert("policy".to_owned(), json!(self.policy));
        spec.insert("reason".to_owned(), json!(one_line(&self.reason)));
        spec.insert("namespaces".to_owned(), json!([self.namespace]));
        if let Some(WorkloadName { kind, name }) = &self.workload {
            spec.insert("workload".to_owned(), json!({"kind": storable(kind), "name": storable(name)}));
        }
        if !self.images.is_empty() {
            spec.insert(
                "images".to_owned(),
                json!(Vec::from_iter(self.images.iter().map(|glob| one_line(glob)))),
            );
        }
        if json!(spec).to_string().len() > MAX_REQUEST_BYTES {
            return Err(Error::input(format!("a request has up to {MAX_REQUEST_BYTES} bytes; shorten it")));
        }
        spec.insert("clusters".to_owned(), json!(clusters));
        let terms = Fingerprint::of(&(&spec, self.expires.strftime("%F").to_string())).to_string();
        spec.insert("expires".to_owned(), json!(format!("{:.0}", self.expires)));
        let body = json!({"apiVersion": "countersign.dev/v1", "kind": "Exception", "metadata": {"name": name}, "spec": spec});
        Ok((body, terms))
    }
}

/// Returns what `apply` would warn of.
fn put_exception(edit: &mut Edit, body: &Value) -> Result<Vec<String>> {
    let (document, _) = read(body)?;
    edit.put(document.clone(), Some(OWNER));
    let policies = edit.policies().map_err(Error::UnfitDocuments)?;
    Ok(Vec::from_iter(policies.caution(&document, Timestamp::now()).map(|problem| problem.message)))
}

fn read(body: &Value) -> Result<(Document, Exception)> {
    let describe =
        |problem: &Problem| format!("{}: {}", problem.field.trim_start_matches("spec."), problem.message);
    let invalid =
        |problems: Vec<Problem>| Error::input(Vec::from_iter(problems.iter().map(describe)).join("; "));
    let document = Document::from_body(body).map_err(invalid)?;
    let exception =
        document.exception().cloned().ok_or_else(|| Error::internal("a request holds no Exception"))?;
    Ok((document, exception))
}

fn listed(stored: StoredRequest) -> Result<ListedRequest> {
    let (_, exception) = read(&stored.body)?;
    let reason = stored.body.pointer("/spec/reason").and_then(Value::as_str).unwrap_or_default().to_owned();
    Ok(ListedRequest { scope: describe(&exception), policy: exception.policy, reason, stored })
}

//! Break glass: an annotation that admits a workload for a requester whom the cluster's RBAC allows to.
//! The annotation alone does nothing. What carries over to Pods is a grant in the shim's own namespace.

use std::time::Duration;

use countersign_proto::v1::{Finding, Outcome, Owner};
use countersign_workload::text::{one_line, shorten};
use countersign_workload::{Digest, ImageRef, Workload};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt as _};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::context::Context;
use super::record::denies;
use crate::home::Home;
use crate::kubernetes::{MANAGED_BY, MANAGER, metadata};
use crate::kubernetes::{built_in, is_name, resource};

pub const ANNOTATION: &str = "countersign.dev/break-glass";
const GRANT_PREFIX: &str = "countersign-break-glass-";
const GRANT_SECONDS: i64 = 7 * 24 * 3600;
const LOOKUP_TIME: Duration = Duration::from_secs(1);
const REASON_LENGTH: usize = 300;

#[derive(Clone)]
pub struct BreakGlass(pub Home);

#[derive(Serialize, Deserialize)]
struct Grant {
    user: String,
    reason: String,
    /// As written. With none, every image that the request has.
    images: Vec<String>,
    /// The hash of the Pod spec that it was given for.
    spec: String,
    /// Those in force when it was given. A later one overrides it.
    revocations: Vec<String>,
    /// In seconds since 1970.
    expires: i64,
}

/// On the object, or else on its Pod template.
pub(super) fn reason_in(object: &Value) -> Option<String> {
    let places = ["", "/spec/template", "/spec/jobTemplate/spec/template"].into_iter();
    let mut reasons = places.filter_map(|place| {
        object.pointer(&format!("{place}/metadata/annotations"))?.get(ANNOTATION)?.as_str()
    });
    reasons
        .find(|reason| !reason.trim().is_empty())
        .map(|reason| one_line(&shorten(reason.trim(), REASON_LENGTH)))
}

impl BreakGlass {
    /// Turns into warnings the denials that break glass covers.
    pub(super) async fn soften(&self, context: &Context<'_>, findings: Vec<&mut Finding>) {
        let denials: Vec<_> = findings.into_iter().filter(|finding| denies(finding)).collect();
        if denials.is_empty() {
            return;
        }
        let grant = match &context.break_glass {
            Some(reason) if self.is_allowed(context).await => Some(Grant::new(context, reason)),
            _ => timeout(LOOKUP_TIME, self.inherited(context)).await.ok().flatten(),
        };
        for finding in denials {
            match grant.as_ref().filter(|grant| {
                grant.covers(&finding.image)
                    && (finding.reason != "revoked" || grant.knows_revocations(context))
            }) {
                Some(Grant { user, reason, .. }) => {
                    finding.message = format!("break glass by {user} ({reason}): {}", finding.message);
                    (finding.outcome, finding.exception) = (Outcome::Warn.into(), "break-glass".to_owned());
                }
                None if context.break_glass.is_some() && !is_controller(context) => {
                    finding.message += " You are not allowed to break glass here."
                }
                None => {}
            }
        }
    }

    /// Lets a workload's Pods in too, if its annotation is new or its Pod spec is. Gives what to record.
    pub(super) async fn grant(
        &self,
        context: &Context<'_>,
        new: &Workload,
        old: Option<&Workload>,
    ) -> Option<Finding> {
        let reason = context.break_glass.as_ref()?;
        let images = new.images().into_iter().map(|slot| slot.image).collect();
        let is_news = old.is_none_or(|old| {
            reason_in(old.object()).as_ref() != Some(reason)
                || spec_hash(old.object()) != spec_hash(new.object())
        });
        if new.is_pod() || !is_news || is_controller(context) || !self.is_allowed(context).await {
            return None;
        }
        let (grant, name) = (
            Grant { images, spec: spec_hash(new.object()), ..Grant::new(context, reason) },
            format!("{GRANT_PREFIX}{}", new.metadata("uid").filter(|uid| is_name(uid))?),
        );
        let mut message =
            format!("break glass by {} ({reason}): this workload's Pods are admitted for 7 days", grant.user);
        if context.request.dry_run != Some(true)
            && !matches!(timeout(LOOKUP_TIME, self.store(&name, &grant)).await, Ok(Ok(())))
        {
            message = format!(
                "break glass by {} ({reason}): the shim could not store the grant, so Pods are still judged",
                grant.user
            );
        }
        Some(Finding {
            reason: "break-glass".to_owned(),
            exception: "break-glass".to_owned(),
            message,
            outcome: Outcome::Warn.into(),
            ..Finding::default()
        })
    }

    async fn is_allowed(&self, Context { request, .. }: &Context<'_>) -> bool {
        let user = &request.user_info;
        let review = serde_json::from_value::<SubjectAccessReview>(json!({"metadata": {}, "spec": {
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "resourceAttributes": {"group": "countersign.dev", "resource": "breakglass", "verb": "use", "namespace": request.namespace},
        }}));
        let Ok(review) = review else { return false };
        let answer =
            timeout(LOOKUP_TIME, Api::all(self.0.kubernetes.clone()).create(&PostParams::default(), &review))
                .await;
        answer.ok().and_then(|answer| answer.ok()?.status).is_some_and(|status| status.allowed)
    }

    /// The grant of the object's top owner, for as long as that keeps its annotation. Anyone can name
    /// that owner in a Job of their own, so the object's controller must have the Pod spec that was granted.
    async fn inherited(&self, context: &Context<'_>) -> Option<Grant> {
        let (controller, namespace) =
            (context.controller.as_ref().filter(|_| is_controller(context))?, &context.request.namespace);
        let (owner, controller) =
            tokio::join!(self.fetch(namespace, &context.owner), self.fetch(namespace, controller));
        let (owner, controller) = (owner?, controller?);
        let reason = reason_in(&json!(owner))?;
        let grant =
            read(&self.0.api::<ConfigMap>().get(&format!("{GRANT_PREFIX}{}", owner.uid()?)).await.ok()?)?;
        (grant.reason == reason && grant.is_live() && grant.spec == spec_hash(&controller.data))
            .then_some(grant)
    }

    async fn fetch(&self, namespace: &str, workload: &Owner) -> Option<DynamicObject> {
        let kind = built_in(workload).filter(|_| is_name(&workload.name) && is_name(namespace))?;
        Api::namespaced_with(self.0.kubernetes.clone(), namespace, &resource(kind))
            .get(&workload.name)
            .await
            .ok()
    }

    async fn store(&self, name: &str, grant: &Grant) -> kube::Result<()> {
        let api = self.0.api::<ConfigMap>();
        let stored = ConfigMap {
            metadata: metadata(name),
            data: Some([("grant".to_owned(), json!(grant).to_string())].into()),
            ..ConfigMap::default()
        };
        api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(stored)).await?;
        tokio::spawn(async move {
            let all = api.list(&ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"))).await;
            for old in
                all.into_iter().flatten().filter(|stored| read(stored).is_some_and(|grant| !grant.is_live()))
            {
                api.delete(&old.name_any(), &DeleteParams::default()).await.ok();
            }
        });
        Ok(())
    }
}

impl Grant {
    fn new(context: &Context<'_>, reason: &str) -> Self {
        Self {
            user: context.request.user_info.username.clone(),
            reason: reason.to_owned(),
            images: Vec::new(),
            spec: String::new(),
            revocations: context
                .state
                .revocations
                .iter()
                .map(|revocation| revocation.fingerprint.clone())
                .collect(),
            expires: jiff::Timestamp::now().as_second() + GRANT_SECONDS,
        }
    }

    fn knows_revocations(&self, context: &Context<'_>) -> bool {
        context.state.revocations.iter().all(|revocation| self.revocations.contains(&revocation.fingerprint))
    }

    fn is_live(&self) -> bool {
        jiff::Timestamp::now().as_second() < self.expires
    }

    /// A CEL policy's finding has no image.
    fn covers(&self, image: &str) -> bool {
        let is_it = |granted: &String| {
            granted == image
                || image
                    .parse::<ImageRef>()
                    .ok()
                    .zip(granted.parse().ok())
                    .is_some_and(|(image, granted)| image == granted || image.is_pin_of(&granted))
        };
        self.images.is_empty() || image.is_empty() || self.images.iter().any(is_it)
    }
}

fn spec_hash(workload: &Value) -> String {
    let spec = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"]
        .into_iter()
        .find_map(|at| workload.pointer(at));
    let mut spec = spec.cloned().unwrap_or_default();
    spec.sort_all_objects();
    Digest::sha256(spec.to_string().as_bytes()).to_string()
}

fn read(stored: &ConfigMap) -> Option<Grant> {
    serde_json::from_str(stored.data.as_ref()?.get("grant")?).ok()
}

/// Anyone can write an owner reference, but not under these names.
fn is_controller(context: &Context<'_>) -> bool {
    let user = &context.request.user_info.username;
    user == "system:kube-controller-manager"
        || user
            .strip_prefix("system:serviceaccount:kube-system:")
            .is_some_and(|account| account.ends_with("-controller"))
}

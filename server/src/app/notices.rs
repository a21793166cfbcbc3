//! The notices that changes and the passing of time give rise to. Triggers make those of events and findings.

use countersign_decision::Pass;
use countersign_policy::{Kind, Topic};
use countersign_store::{Author, EndingSignature, Notice};
use countersign_workload::text::one_line;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::documents::Edit;
use super::preview::Proposal;
use super::{App, Result};
use crate::token::random_text;

/// A team hears of an exception's end twice: this long before, and then this long.
const FIRST_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);
const LAST_WARNING: SignedDuration = SignedDuration::from_hours(24);

impl App {
    /// They are made again and again while their exceptions and signatures last, and so count as repeats.
    pub async fn expiry_notices(&self) -> Result<Vec<Notice>> {
        let snapshot = self.fleet.now();
        let now = Timestamp::now();
        let mut exceptions = Vec::from_iter(snapshot.policies.all_exceptions());
        exceptions.retain(|exception| {
            now < exception.expires && now.duration_until(exception.expires) <= FIRST_WARNING
        });

        let mut notices = Vec::new();
        for (exception, teams) in self.teams_of_exceptions(&snapshot, exceptions).await? {
            let (policy, expires) = (&exception.policy, exception.expires);
            let is_last = now.duration_until(expires) <= LAST_WARNING;
            let detail =
                format!("It ends at {expires:.0}. From then on, the policy {policy} judges what it covers.");
            notices.extend(teams.into_iter().map(|team| Notice {
                team,
                occasion: format!("{expires} {is_last}"),
                ..notice(Topic::Expiring, [Kind::Exception.as_str(), &exception.name], &detail)
            }));
        }
        notices.extend(
            self.store
                .ending_signatures(now + Pass::NOTICE)
                .await?
                .into_iter()
                .map(|ending| signature_ends(ending, now)),
        );
        Ok(notices)
    }

    /// They are made again and again while the clusters stay silent, and so count as repeats.
    pub async fn silence_notices(&self) -> Result<Vec<Notice>> {
        let silence = |(cluster, since): (String, Timestamp)| {
            let detail = format!("It was last heard from at {since:.0}. See `countersign doctor`.");
            Notice {
                cluster,
                occasion: since.to_string(),
                ..notice(Topic::SilentClusters, ["", ""], &detail)
            }
        };
        Ok(self.store.silent_clusters().await?.into_iter().map(silence).collect())
    }
}

/// A team hears of it when it is first that near, and then as of an exception's end.
fn signature_ends(ending: EndingSignature, now: Timestamp) -> Notice {
    let EndingSignature { cluster, namespace, kind, name, team, image, expires } = ending;
    let warnings_due =
        [FIRST_WARNING, LAST_WARNING].iter().filter(|before| now.duration_until(expires) <= **before).count();
    let detail = format!(
        "The signature of {image}, or its certificate, ends at {expires:.0}. Sign it again before then."
    );
    let occasion = format!("{image} {expires} {warnings_due}");
    Notice { cluster, namespace, team, occasion, ..notice(Topic::Expiring, [&kind, &name], &detail) }
}

pub(super) fn notice(topic: Topic, [kind, name]: [&str; 2], detail: &str) -> Notice {
    Notice {
        topic: topic.as_str().to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        detail: one_line(detail.trim()),
        count: 1,
        ..Notice::default()
    }
}

pub(super) fn enforcement_ended(proposal: &Proposal, author: &Author, action: &str) -> Vec<Notice> {
    if proposal.after.channels().is_empty() {
        return Vec::new();
    }
    let ended = |ending: String| {
        let detail = format!("{} ran `{action}`, and {ending}. {}", author.name, author.message);
        never_a_repeat(notice(Topic::EnforcementEnded, ["", ""], &detail))
    };
    proposal.endings().into_iter().map(ended).collect()
}

/// Tells of the Revocations that an edit makes, changes or lifts.
pub(super) fn revocations(edit: &Edit, author: &Author) -> Vec<Notice> {
    let mut notices = Vec::new();
    for id in edit.changed().into_iter().filter(|id| id.kind == Kind::Revocation) {
        let detail = match edit.after.get(id) {
            None => format!("{} has lifted it. {}", author.name, author.message),
            Some(made) => {
                let field = |name| made.document.body().get("spec")?.get(name).and_then(Value::as_str);
                let revoked = field("identity").or(field("subject")).or(field("digest")).unwrap_or("a key");
                let reason = field("reason").unwrap_or(&author.message);
                format!("{} has revoked {revoked}. {reason}", author.name)
            }
        };
        notices.push(never_a_repeat(notice(Topic::Revocations, [id.kind.as_str(), &id.name], &detail)));
    }
    notices
}

fn never_a_repeat(notice: Notice) -> Notice {
    Notice { occasion: random_text(), ..notice }
}

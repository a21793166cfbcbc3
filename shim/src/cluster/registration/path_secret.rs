//! The secret at the end of the webhooks' paths, by which the shim knows the API server.
//!
//! Managed control planes send no client certificate, but they call the path that the webhook
//! configuration names, and tenants may not read that. So the configuration is the only place where the
//! secret is kept, and a cluster's shims all learn it from there.

use std::time::Duration;

use countersign_workload::Digest;
use serde_json::Value;
use tokio::time::Instant;

const LENGTH: usize = 32;
/// An API server goes on calling the old path until it has heard of the new one.
const GRACE_TIME: Duration = Duration::from_secs(10);
/// A secret stands at least this long, so that every shim can read it before it goes.
const SHORTEST_LIFE: Duration = Duration::from_secs(2);
/// A shim of version 0.1 undoes any change to the webhooks within 10 seconds.
const OLDER_SHIM_TIME: Duration = Duration::from_secs(20);
/// A match condition that changes nothing. If it is left alone, no shim of version 0.1 is running.
pub(super) const PROBE: &str = "countersign.dev/older-shims-remove-this";

/// How the paths in a webhook configuration end.
#[derive(Clone, PartialEq, Eq)]
pub enum Ending {
    Secret(String),
    /// Shims of version 0.1 write these paths, and answer no others.
    Plain,
}

/// What this shim knows of one webhook configuration.
pub(super) struct PathSecret {
    lifetime: Duration,
    current: Option<Current>,
    /// Each with the time at which it was found replaced.
    replaced: Vec<(Ending, Instant)>,
    /// The generation of the configuration that has the probe, and when that was first seen.
    probe: Option<(i64, Instant)>,
}

struct Current {
    ending: Ending,
    seen: Instant,
    replace_at: Instant,
}

impl Ending {
    fn random() -> Self {
        Self::Secret(format!("{:0LENGTH$x}", rand::random::<u128>()))
    }

    /// None for a configuration with no webhooks.
    pub(super) fn of(configuration: &Value) -> Option<Self> {
        let client = configuration.pointer("/webhooks/0/clientConfig")?;
        let path = client.get("url").or(client.pointer("/service/path")).and_then(Value::as_str);
        Some(Self::of_path(path.unwrap_or_default()))
    }

    pub fn of_path(path: &str) -> Self {
        match path.rsplit_once('/') {
            Some((_, last)) if last.len() == LENGTH => Self::Secret(last.to_owned()),
            _ => Self::Plain,
        }
    }

    pub(super) fn append_to(&self, path: &str) -> String {
        match self {
            Self::Secret(secret) => format!("{path}/{secret}"),
            Self::Plain => path.to_owned(),
        }
    }

    /// Hashes are compared, so that the time taken says nothing of the secret.
    fn matches(&self, presented: &Self) -> bool {
        let hash = |ending: &Self| Digest::sha256(ending.append_to("").as_bytes());
        hash(self) == hash(presented)
    }
}

impl PathSecret {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime: lifetime.max(SHORTEST_LIFE), current: None, replaced: Vec::new(), probe: None }
    }

    pub fn accepts(&self, presented: &Ending) -> bool {
        let current = self.current.iter().map(|current| &current.ending);
        let in_grace = self.replaced.iter().filter(|(_, since)| since.elapsed() < GRACE_TIME);
        current.chain(in_grace.map(|(ending, _)| ending)).any(|ending| ending.matches(presented))
    }

    /// Takes note of the configuration as the API server has it.
    pub fn observe(&mut self, configuration: &Value) {
        self.observe_probe(configuration);
        let Some(ending) = Ending::of(configuration) else { return };
        if self.current.as_ref().is_some_and(|current| current.ending == ending) {
            return;
        }
        // A secret from before this shim started was quoted to everyone whose request failed meanwhile.
        let lifetime = if self.current.is_none() { SHORTEST_LIFE } else { self.lifetime };
        self.begin(ending, lifetime);
    }

    /// The ending that the configuration should have now.
    pub fn wanted(&mut self) -> Ending {
        let Some(current) = &self.current else {
            let first = Ending::random();
            self.begin(first.clone(), self.lifetime);
            return first;
        };
        let is_due = match current.ending {
            Ending::Secret(_) => current.replace_at <= Instant::now(),
            Ending::Plain => self.probe.is_some_and(|(_, since)| since.elapsed() >= OLDER_SHIM_TIME),
        };
        if is_due { Ending::random() } else { current.ending.clone() }
    }

    /// When [`Self::wanted`] may next give something new.
    pub fn next_change(&self) -> Option<Instant> {
        let current = self.current.as_ref()?;
        match current.ending {
            Ending::Secret(_) => Some(current.replace_at),
            Ending::Plain => Some(Instant::now() + SHORTEST_LIFE),
        }
    }

    /// Has the secret replaced as soon as may be, if it is still in use.
    pub fn expose(&mut self, exposed: &Ending) {
        if let Some(current) = self.current.as_mut().filter(|current| current.ending == *exposed) {
            current.replace_at = current.replace_at.min(current.seen + SHORTEST_LIFE);
        }
    }

    fn begin(&mut self, ending: Ending, lifetime: Duration) {
        let now = Instant::now();
        self.replaced.retain(|(_, since)| since.elapsed() < GRACE_TIME);
        if let Some(before) = self.current.replace(Current { ending, seen: now, replace_at: now + lifetime })
        {
            self.replaced.push((before.ending, now));
        }
    }

    fn observe_probe(&mut self, configuration: &Value) {
        let conditions = configuration.pointer("/webhooks/0/matchConditions").and_then(Value::as_array);
        let has_probe = conditions
            .into_iter()
            .flatten()
            .any(|condition| condition.get("name").is_some_and(|name| name == PROBE));
        let generation = configuration.pointer("/metadata/generation").and_then(Value::as_i64);
        self.probe = match (generation.filter(|_| has_probe), self.probe) {
            (None, _) => None,
            (Some(generation), Some((known, since))) if generation == known => Some((known, since)),
            (Some(generation), _) => Some((generation, Instant::now())),
        };
    }
}

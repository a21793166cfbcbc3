//! One wave of a Rollout's plan.

use std::collections::HashSet;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde_json::Value;

use super::check_name;
use super::exception::read_time;
use super::rollout::Region;
use crate::read::Cursor;

const MAX_WAVES: usize = 100;
const LONGEST_TIME: SignedDuration = SignedDuration::from_hours(24 * 3650);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wave {
    pub name: String,
    pub region: Region,
    /// The next wave waits this long once this one is done.
    pub soak: SignedDuration,
    pub not_before: Option<Timestamp>,
    /// What still fails when it begins gets an exception for this long.
    pub grandfather: Option<SignedDuration>,
    pub needs_approval: bool,
    /// `promote` writes the Rollout anew, and leaves the plan as its author wrote it.
    pub(super) written: Value,
}

impl Wave {
    pub(super) fn read_all(at: &Cursor<'_>) -> Option<Vec<Self>> {
        let mut names = HashSet::new();
        let waves = at.list(|at| {
            let wave = Self::read(&at)?;
            if !names.insert(wave.name.clone()) {
                return at.refuse(format!("another wave is named {}; rename one", wave.name));
            }
            Some(wave)
        })?;
        if waves.len() > MAX_WAVES {
            return at.refuse(format!("a plan has up to {MAX_WAVES} waves; merge some"));
        }
        Some(waves)
    }

    /// Says from when a workload that fails will be denied.
    pub fn outlook(&self, earliest: Timestamp) -> String {
        let opening =
            format!("Denied from {} at the earliest, by the wave {}", earliest.strftime("%F"), self.name);
        match self.written.get("grandfather").and_then(Value::as_str) {
            Some(time) => format!("{opening}; what runs by then gets {time} more."),
            None => format!("{opening}."),
        }
    }

    fn read(at: &Cursor<'_>) -> Option<Self> {
        let fields = at.fields(&[
            "name",
            "clusterSelector",
            "namespaceSelector",
            "soak",
            "notBefore",
            "grandfather",
            "approval",
        ])?;
        let name = fields.require("name").and_then(|at| at.checked(check_name));
        let grandfather = fields.get("grandfather").and_then(|at| match read_duration(&at)? {
            SignedDuration::ZERO => {
                at.refuse("this would spare nothing; give a time such as 30d, or remove it")
            }
            time => Some(time),
        });
        Some(Self {
            region: Region::read(&fields),
            soak: fields.get("soak").and_then(|at| read_duration(&at)).unwrap_or_default(),
            not_before: fields.get("notBefore").and_then(|at| read_time(&at)),
            grandfather,
            needs_approval: fields.get("approval").and_then(|at| at.boolean()).unwrap_or(false),
            written: at.to_json(),
            name: name?.to_owned(),
        })
    }
}

fn read_duration(at: &Cursor<'_>) -> Option<SignedDuration> {
    let written = at.to_json();
    let span = written.as_str().and_then(|text| text.parse::<Span>().ok());
    let time = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    time.filter(|time| (SignedDuration::ZERO..=LONGEST_TIME).contains(time))
        .or_else(|| at.refuse("write a time of up to ten years with its unit, such as 30m, 12h or 3d"))
}

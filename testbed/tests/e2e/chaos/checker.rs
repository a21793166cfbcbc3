//! Holds every answer against the promises.

use std::collections::HashMap;

pub const UNSIGNED_ADMITTED: &str = "an unsigned image was admitted under enforce";
pub const DENIED_UNDER_WARN: &str = "a request was denied under warn";
pub const RUNNING_DENIED: &str = "a running, passing image was denied";
pub const EVENT_LOST: &str = "an event was lost";
pub const EVENT_TWICE: &str = "an event was stored twice";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Signed, and running since before the first fault.
    Running,
    Signed,
    Unsigned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Warn,
    Deny,
    /// The API server refused it because its call to a shim failed.
    CutOff,
}

#[derive(Debug)]
pub struct Answered {
    pub id: String,
    pub is_enforced: bool,
    pub kind: Kind,
    pub verdict: Verdict,
    /// Whether one of the cluster's shims went away while it was under way.
    pub lost_a_shim: bool,
    pub said: String,
}

/// `events` are the stored warnings and denials, by their request's id.
pub fn broken_promises(answers: &[Answered], events: &[(String, Verdict)]) -> Vec<String> {
    let mut stored = HashMap::<_, Vec<_>>::new();
    events.iter().for_each(|(id, verdict)| stored.entry(id).or_default().push(*verdict));
    let mut broken = Vec::new();
    for answer @ Answered { id, is_enforced, kind, verdict, lost_a_shim, said: _ } in answers {
        let (stored, is_refused) =
            (stored.remove(id).unwrap_or_default(), matches!(verdict, Verdict::Deny | Verdict::CutOff));
        // Where failures are ignored, an answer that was cut off looks like a quiet pass.
        let may_be_cut_off =
            *lost_a_shim && *verdict == if *is_enforced { Verdict::CutOff } else { Verdict::Allow };
        let is_recorded = matches!(verdict, Verdict::Warn | Verdict::Deny);
        let checks = [
            (UNSIGNED_ADMITTED, *is_enforced && *kind == Kind::Unsigned && !is_refused),
            (DENIED_UNDER_WARN, !is_enforced && is_refused),
            (RUNNING_DENIED, *kind == Kind::Running && is_refused && !may_be_cut_off),
            (EVENT_LOST, is_recorded && !stored.contains(verdict)),
            (EVENT_TWICE, stored.len() > 1),
            ("an event has no answer", !is_recorded && !stored.is_empty() && !may_be_cut_off),
            (
                "an unsigned image got no warning",
                *kind == Kind::Unsigned && *verdict == Verdict::Allow && !may_be_cut_off,
            ),
            ("a shim that was up gave no answer", *verdict == Verdict::CutOff && !may_be_cut_off),
        ];
        let failed = checks.into_iter().filter(|(_, is_broken)| *is_broken);
        broken.extend(failed.map(|(promise, _)| {
            format!("{promise}: {id}, {kind:?}, {verdict:?}, {stored:?}: {}", answer.said)
        }));
    }
    broken.extend(stored.keys().map(|id| format!("an event has no request: {id}")));
    broken
}

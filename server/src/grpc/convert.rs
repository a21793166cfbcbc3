//! Conversions between protobuf and `app` that several services share.

use std::time::Duration;

use countersign_policy::SourceFile;
use countersign_proto::{ProtoDuration, ProtoTime, from_timestamp, v1};
use jiff::Timestamp;

use crate::app::Error;
use crate::app::documents::{Action, Change};
use crate::app::preview::Affected;
use crate::app::tokens::Access;
use crate::wire;

/// In protobuf, a text that was not given is empty.
pub(super) fn given(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}

/// Returns a text to look for in the database, if one was given.
pub(super) fn searched(text: &str) -> Option<String> {
    given(wire::storable(text))
}

/// The first choice is the default.
pub(super) fn one_of(text: &str, choices: &[&'static str]) -> Result<&'static str, Error> {
    let found = choices.iter().copied().find(|choice| text.is_empty() || *choice == text);
    found.ok_or_else(|| Error::input(format!("{text:?} is not one of: {}", choices.join(", "))))
}

/// None where no choice was made.
pub(super) fn choice(text: &str, choices: &[&'static str]) -> Result<Option<String>, Error> {
    if text.is_empty() { Ok(None) } else { Ok(Some(one_of(text, choices)?.to_owned())) }
}

/// Nothing here is older than 1970, and Postgres takes no time that is much older.
pub(super) fn time(given: Option<ProtoTime>) -> Result<Option<Timestamp>, Error> {
    let read = |time| from_timestamp(time).ok_or_else(|| Error::input("a time is out of range"));
    Ok(given.map(read).transpose()?.map(|time| time.max(Timestamp::UNIX_EPOCH)))
}

/// A limit of zero stands for none.
pub(super) fn limit(limit: u32) -> Option<u32> {
    if limit == 0 { None } else { Some(limit) }
}

pub(super) fn duration(given: Option<ProtoDuration>) -> Result<Option<Duration>, Error> {
    given.map(Duration::try_from).transpose().map_err(|_| Error::input("a time cannot be negative"))
}

pub(super) fn files(files: Vec<v1::File>) -> Vec<SourceFile> {
    files.into_iter().map(|v1::File { name, content }| SourceFile { name, content }).collect()
}

pub(super) fn access(Access { address, ca, token }: Access) -> v1::AddClusterResponse {
    v1::AddClusterResponse { address, ca, token }
}

pub(super) fn change(Change { id, action, diff }: Change) -> v1::Change {
    let action = match action {
        Action::Created => v1::change::Action::Created,
        Action::Configured => v1::change::Action::Configured,
        Action::Unchanged => v1::change::Action::Unchanged,
        Action::Deleted => v1::change::Action::Deleted,
    };
    v1::Change { id: Some(wire::document_id(&id)), action: action.into(), diff }
}

pub(super) fn affected(affected: Affected) -> v1::Affected {
    let Affected { cluster, namespace, kind, name, team, before, after, findings } = affected;
    v1::Affected {
        cluster,
        namespace,
        kind,
        name,
        team,
        before: countersign_client::to_outcome(before).into(),
        after: countersign_client::to_outcome(after).into(),
        findings: findings.iter().map(countersign_client::to_finding).collect(),
    }
}

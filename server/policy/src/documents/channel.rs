//! `Channel`: where notifications go, and which.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use url::Url;

use super::data::Data;
use super::identity_provider::read_teams;
use super::library::Library;
use super::{Hidden, Kind};
use crate::is_confidential;
use crate::read::{Cursor, Fields};

#[derive(Debug)]
pub struct Channel {
    pub name: String,
    pub format: ChannelFormat,
    /// This is None only until the document is linked to its Secret.
    pub receiver: Option<Hidden<Receiver>>,
    /// With none, it hears of the whole fleet.
    teams: BTreeSet<String>,
    /// With none, it hears of all that it may.
    topics: Vec<Topic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelFormat {
    Slack,
    Json,
}

pub struct Receiver {
    pub url: Url,
    pub signing_key: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Failing,
    Denials,
    Expiring,
    Answers,
    Rollouts,
    BreakGlass,
    Revocations,
    Requests,
    SilentClusters,
    EnforcementEnded,
}

impl Topic {
    const NAMES: [(&str, Self); 10] = [
        ("failing", Self::Failing),
        ("denials", Self::Denials),
        ("expiring", Self::Expiring),
        ("answers", Self::Answers),
        ("rollouts", Self::Rollouts),
        ("break-glass", Self::BreakGlass),
        ("revocations", Self::Revocations),
        ("requests", Self::Requests),
        ("silent-clusters", Self::SilentClusters),
        ("enforcement-ended", Self::EnforcementEnded),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, topic)| topic)
    }

    pub fn as_str(self) -> &'static str {
        Self::NAMES.into_iter().find(|(_, topic)| *topic == self).map_or("", |(name, _)| name)
    }

    /// The other topics are the platform team's alone.
    fn is_for_teams(self) -> bool {
        matches!(self, Self::Failing | Self::Denials | Self::Expiring | Self::Answers | Self::Rollouts)
    }
}

impl Channel {
    /// `team` is empty for what is no team's.
    pub fn hears(&self, topic: Topic, team: &str) -> bool {
        let is_wanted = self.topics.is_empty() || self.topics.contains(&topic);
        let is_its_own = self.teams.is_empty() || (topic.is_for_teams() && self.teams.contains(team));
        is_wanted && is_its_own
    }

    pub(super) fn read(name: &str, top: &Fields<'_>, library: &Library<'_>) -> Option<Self> {
        let spec = top.require("spec")?.fields(&["format", "secretRef", "teams", "topics"])?;
        let formats = [("slack", ChannelFormat::Slack), ("json", ChannelFormat::Json)];
        let format = spec.require("format").and_then(|at| at.choice(&formats));
        let reference = spec.require("secretRef").and_then(|at| at.fields(&["name", "namespace"]));
        let receiver = reference.and_then(|reference| {
            library.data(Kind::Secret, &reference, |data| Receiver::read(data).map(Some))
        });
        let teams = read_teams(&spec)?;
        let read_topic = |at: Cursor<'_>| match at.choice(&Topic::NAMES)? {
            topic if topic.is_for_teams() || teams.is_empty() => Some(topic),
            _ => at.refuse("this topic is about the whole fleet; remove it, or remove spec.teams"),
        };
        let topics = spec.get("topics").and_then(|at| at.list(read_topic)).unwrap_or_default();
        Some(Self { name: name.to_owned(), format: format?, receiver: receiver?.map(Hidden), teams, topics })
    }
}

impl Receiver {
    fn read(data: &Data) -> Result<Self, String> {
        let url = Url::parse(data.text("url")?.trim()).ok().filter(is_confidential);
        let url = url.ok_or("its entry \"url\" must begin with https://; plain HTTP is only for loopback")?;
        if !data.has("signingKey") {
            return Ok(Self { url, signing_key: None });
        }
        let encoded = data.text("signingKey")?.trim().trim_start_matches("whsec_");
        let key = BASE64_STANDARD.decode(encoded).ok().filter(|key| !key.is_empty());
        let key = key
            .ok_or("its entry \"signingKey\" must be whsec_ and base64, as from `openssl rand -base64 32`")?;
        Ok(Self { url, signing_key: Some(key) })
    }
}

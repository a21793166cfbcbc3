//! `rollout approve`, `pause` and `resume`.

use countersign_policy::{Progress, Wave};
use jiff::Timestamp;

use super::progress_document;
use crate::app::access::{Caller, Right};
use crate::app::documents::{Edit, WAVES};
use crate::app::{App, Error, Result};
use crate::wire::storable;

pub enum Steering {
    /// With no name, it is for the next wave that needs an approval.
    Approve(Option<String>),
    Pause,
    Resume,
}

pub struct Steered {
    pub revision: i64,
    /// This sentence says what has been done.
    pub outcome: String,
    pub warnings: Vec<String>,
}

impl App {
    /// Saying the same again changes nothing.
    pub async fn steer_rollout(&self, caller: &Caller, policy: &str, steering: &Steering) -> Result<Steered> {
        let author = &caller.author(Right::Administer)?;
        let mut edit = Edit::begin(self).await?;
        let (waves, progress) = edit.plan(policy);
        if waves.is_empty() {
            return Err(Error::NoWaves(storable(policy)));
        }
        let mut progress = progress.cloned().unwrap_or_else(|| Progress::new(Timestamp::now()));
        let mut warnings = Vec::new();
        let (action, outcome) = match steering {
            Steering::Approve(name) => {
                let wave = wave_to_approve(policy, waves, &progress, name.as_deref())?;
                progress.of_mut(wave).approved_by.get_or_insert_with(|| author.name.clone());
                (
                    format!("approve {policy} --wave {}", wave.name),
                    format!("The wave {} is approved", wave.name),
                )
            }
            Steering::Pause => {
                progress.paused_by.get_or_insert_with(|| author.name.clone());
                (
                    format!("pause {policy}"),
                    "The rollout is paused, and what enforces goes on doing so".to_owned(),
                )
            }
            Steering::Resume => {
                progress.paused_by = None;
                progress.accepted.extend(std::mem::take(&mut progress.halted_for).into_keys());
                let demotions = edit
                    .documents()
                    .filter(|document| document.demotion().is_some_and(|demotion| demotion.policy == policy));
                warnings.extend(demotions.map(|document| {
                    format!("{} still keeps the policy at warn where it applies", document.id())
                }));
                (format!("resume {policy}"), "The rollout goes on".to_owned())
            }
        };
        edit.put(progress_document(&progress, policy)?, Some(WAVES));
        let revision = edit.commit(self, author, &format!("rollout {action}")).await?;
        Ok(Steered { revision, outcome, warnings })
    }
}

/// With no name, a wave that is approved and not done is taken again, so that a command that is repeated
/// approves no further one.
fn wave_to_approve<'a>(
    policy: &str,
    waves: &'a [Wave],
    progress: &Progress,
    name: Option<&str>,
) -> Result<&'a Wave> {
    let is_wanted = |wave: &&Wave| match name {
        Some(name) => wave.name == name,
        None => progress.of(wave).done.is_none(),
    };
    waves
        .iter()
        .filter(|wave| wave.needs_approval)
        .find(is_wanted)
        .ok_or_else(|| Error::NothingToApprove(policy.to_owned()))
}

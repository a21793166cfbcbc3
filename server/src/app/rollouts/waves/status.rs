//! Where each wave stands. It is worked out once and stored, for the command, the view and the metrics alike.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_policy::Wave;
use countersign_store::{Holdup, WaveState, WaveStatus};
use countersign_workload::text::{count, one_line};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Plan;
use super::plan::names_of;
use super::survey::Holdups;
use crate::app::preview::Affected;
use crate::app::{Error, Result, View};
use crate::wire::storable;

/// A wave names at most this many clusters, and as many workloads of each team.
const MOST_NAMED: usize = 20;
/// This outlasts the lease of a replica that has died.
const PATIENCE: Duration = super::LEASE.saturating_mul(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

impl View<'_> {
    /// Whoever has just made a change expects to see it, so this waits for the status to catch up.
    pub async fn waves(&self, policy: Option<&str>) -> Result<Vec<WaveStatus>> {
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        let give_up = Instant::now() + PATIENCE;
        while !Plan::policies(&snapshot).is_empty()
            && self.store.revision_of_waves().await? < snapshot.revision
            && Instant::now() < give_up
        {
            sleep(POLL_INTERVAL).await;
        }
        let waves = self.stored_waves(policy).await?;
        match policy {
            Some(name) if waves.is_empty() => Err(Error::NoWaves(storable(name))),
            _ => Ok(waves),
        }
    }

    /// A team is shown the waves for its clusters, with its own workloads.
    pub async fn stored_waves(&self, policy: Option<&str>) -> Result<Vec<WaveStatus>> {
        let snapshot = self.fleet.now();
        let mut policies = Plan::policies(&snapshot);
        if policies.is_empty() {
            return Ok(Vec::new());
        }
        let visible = self.policies().await?;
        policies.retain(|name| visible.has(name) && policy.is_none_or(|asked| asked == *name));
        let mut waves = self.store.waves().await?;
        waves.retain(|wave| policies.contains(&wave.policy.as_str()));
        if self.teams().is_some() {
            let clusters = self.clusters().await?;
            for wave in &mut waves {
                wave.clusters.retain(|name| clusters.has(name));
                wave.enforcing.retain(|name| clusters.has(name));
                wave.holdups.retain(|holdup| self.sees_team(&holdup.team));
            }
            waves.retain(|wave| !wave.clusters.is_empty());
        }
        Ok(waves)
    }
}

/// `holdups` are those of the current wave.
pub(super) fn of(plan: &Plan<'_>, holdups: &Holdups) -> Vec<WaveStatus> {
    let current = plan.current();
    let mut statuses = Vec::new();
    for (position, (wave, earliest)) in (1..).zip(plan.progress.schedule(plan.waves(), plan.now)) {
        let clusters = plan.clusters_of(wave);
        let mut enforcing = clusters.clone();
        enforcing.retain(|cluster| plan.beginning(wave, cluster).is_some() && plan.enforces_in(cluster));
        let mut status = WaveStatus {
            policy: plan.policy.to_owned(),
            position,
            wave: wave.name.clone(),
            state: WaveState::Pending,
            until: None,
            late_since: None,
            enforcing: Vec::from_iter(names_of(&enforcing)),
            awaits_approval: plan.progress.awaits_approval(wave),
            clusters: Vec::from_iter(names_of(&clusters)),
            conditions: Vec::new(),
            holdups: Vec::new(),
        };
        match (plan.progress.of(wave).done, current) {
            (Some(done), _) => {
                status.until = done.checked_add(wave.soak).ok().filter(|end| plan.now < *end);
                status.state = if status.until.is_some() { WaveState::Soaking } else { WaveState::Done };
            }
            (None, Some((current, due))) if current.name == wave.name => {
                describe_current(plan, wave, due, holdups, &mut status)
            }
            (None, _) => {
                // It slips with each moment that the current wave takes, so only its day is told.
                let day = format!("{}T00:00:00Z", earliest.strftime("%F")).parse().ok();
                status.until = day.max(wave.not_before).filter(|time| plan.now < *time);
                status.conditions.push("the waves before it".to_owned());
                status.conditions.extend(approval(plan, wave));
            }
        }
        statuses.push(status);
    }
    let held = current.map(|(wave, _)| wave).or(plan.waves().last());
    if let Some(status) = statuses.iter_mut().find(|status| held.is_some_and(|wave| wave.name == status.wave))
    {
        describe_hold(plan, status);
    }
    statuses
}

pub(super) fn name_of(Affected { cluster, namespace, kind, name, .. }: &Affected) -> String {
    let parts = [cluster, namespace, kind, name].map(String::as_str);
    one_line(&Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("/"))
}

fn describe_current(
    plan: &Plan<'_>,
    wave: &Wave,
    due: Timestamp,
    holdups: &Holdups,
    status: &mut WaveStatus,
) {
    status.state =
        if plan.progress.of(wave).steps.is_empty() { WaveState::Waiting } else { WaveState::Running };
    if plan.now < due {
        status.until = Some(due);
        let is_dated = wave.not_before == Some(due);
        status
            .conditions
            .push(if is_dated { "its notBefore" } else { "the soak of the wave before it" }.to_owned());
    } else {
        status.late_since = Some(due);
    }
    status.conditions.extend(approval(plan, wave));

    let mut reasons = Vec::new();
    if !plan.has_policy() {
        reasons.push(format!("a policy named {}", plan.policy));
    }
    if status.clusters.is_empty() {
        reasons.push("a cluster that it selects; see `countersign cluster list`".to_owned());
    }
    let mut by_team = BTreeMap::<&str, Vec<&Affected>>::new();
    for workload in &holdups.workloads {
        by_team.entry(&workload.team).or_default().push(workload);
    }
    if !by_team.is_empty() {
        let workloads = count(holdups.workloads.len(), "workload");
        reasons
            .push(format!("{workloads} of {} that would be denied on restart", count(by_team.len(), "team")));
    }
    let mut seen = BTreeSet::new();
    let doubts = holdups.lasting.values().chain(holdups.passing.values()).flatten();
    reasons.extend(doubts.filter(|doubt| seen.insert(*doubt)).take(MOST_NAMED).cloned());
    status.holdups.extend(reasons.into_iter().map(of_fleet));
    for (team, workloads) in by_team {
        let named = |workload: &&Affected| Holdup {
            team: team.to_owned(),
            text: format!("{} ({team})", name_of(workload)),
        };
        status.holdups.extend(workloads.iter().take(MOST_NAMED).map(named));
    }
}

fn describe_hold(plan: &Plan<'_>, status: &mut WaveStatus) {
    let progress = &plan.progress;
    if !progress.is_held() {
        return;
    }
    status.state = if progress.halted_for.is_empty() { WaveState::Paused } else { WaveState::Halted };
    status.late_since = None;
    status.conditions.insert(0, format!("`countersign rollout resume {}`", plan.policy));
    let pause = progress.paused_by.iter().map(|name| format!("it was paused by {name}"));
    let causes = progress.halted_for.values().take(MOST_NAMED).cloned().chain(pause);
    status.holdups.splice(0..0, causes.map(of_fleet));
}

fn approval(plan: &Plan<'_>, wave: &Wave) -> Option<String> {
    plan.progress
        .awaits_approval(wave)
        .then(|| format!("an admin's `countersign rollout approve {} --wave {}`", plan.policy, wave.name))
}

fn of_fleet(text: String) -> Holdup {
    Holdup { team: String::new(), text }
}

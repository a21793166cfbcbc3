//! Tells teams when a wave will come for their workloads, and everyone what holds one up.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_policy::{Fingerprint, Kind, Topic, Wave};
use countersign_store::Notice;
use countersign_workload::text::count;
use jiff::Timestamp;
use tokio::time::Instant;

use super::Plan;
use super::status::name_of;
use super::survey::Holdups;
use crate::app::notices::notice;
use crate::app::preview::Affected;
use crate::app::{App, Result};
use crate::token::random_text;

/// Notices that come this often count as repeats, and so are sent once.
const INTERVAL: Duration = Duration::from_secs(600);
const MOST_NAMED: usize = 5;

/// When the notices of one plan were last made, and what they rested on.
#[derive(Default)]
pub(super) struct Announced {
    dates: Option<(Instant, Fingerprint)>,
    holdups: Option<(Instant, Fingerprint)>,
}

impl App {
    pub(super) async fn announce(
        &self,
        plan: &Plan<'_>,
        holdups: &Holdups,
        last: &mut Announced,
    ) -> Result<()> {
        let channels = Vec::from_iter(plan.snapshot.policies.channels().iter().map(|channel| &channel.name));
        let Some((current, due)) = plan.current().filter(|_| plan.has_started && !channels.is_empty()) else {
            return Ok(());
        };
        let is_due = due <= plan.now && !plan.progress.is_held();

        let mut notices = if is_due { holdup_notices(plan, current, holdups) } else { Vec::new() };
        let keys = Vec::from_iter(notices.iter().map(|notice| (&notice.team, &notice.occasion)));
        let holdups_basis = Fingerprint::of(&(keys, &channels));
        if !is_stale(last.holdups, holdups_basis) {
            notices.clear();
        }

        // The dates that slip with the clock are left out of this, or each day would bring a message.
        let schedule = plan.progress.schedule(plan.waves(), Timestamp::MIN);
        let dates = Vec::from_iter(schedule.iter().map(|(wave, earliest)| wave.outlook(*earliest)));
        let dates_basis = Fingerprint::of(&(&dates, &channels));
        let announces_dates = is_stale(last.dates, dates_basis);
        if announces_dates {
            for ((wave, earliest), occasion) in
                plan.progress.schedule(plan.waves(), plan.now).into_iter().zip(dates)
            {
                let is_holding_up = is_due
                    && wave.name == current.name
                    && wave.grandfather.is_none()
                    && !plan.progress.awaits_approval(wave);
                if plan.progress.of(wave).done.is_none() && !is_holding_up {
                    let failing = self.failing_in(plan, wave).await?;
                    notices.extend(by_team(
                        plan,
                        &failing,
                        &occasion,
                        &format!("would not pass. {}", wave.outlook(earliest)),
                    ));
                }
            }
        }

        if !notices.is_empty() {
            self.store.add_notices(&notices).await?;
        }
        if is_stale(last.holdups, holdups_basis) {
            last.holdups = Some((Instant::now(), holdups_basis));
        }
        if announces_dates {
            last.dates = Some((Instant::now(), dates_basis));
        }
        Ok(())
    }
}

impl Plan<'_> {
    /// This is for the platform team, and is never taken for a repeat.
    pub(super) fn news(&self, detail: &str) -> Notice {
        self.notice(&random_text(), detail)
    }

    fn notice(&self, occasion: &str, detail: &str) -> Notice {
        Notice {
            occasion: occasion.to_owned(),
            ..notice(Topic::Rollouts, [Kind::Rollout.as_str(), self.policy], detail)
        }
    }
}

fn is_stale(last: Option<(Instant, Fingerprint)>, basis: Fingerprint) -> bool {
    last.is_none_or(|(time, known)| known != basis || time.elapsed() >= INTERVAL)
}

fn holdup_notices(plan: &Plan<'_>, wave: &Wave, holdups: &Holdups) -> Vec<Notice> {
    let (policy, name) = (plan.policy, &wave.name);
    if plan.progress.awaits_approval(wave) {
        let detail =
            format!("The wave {name} waits for `countersign rollout approve {policy} --wave {name}`.");
        return vec![plan.notice(&format!("{name} approval"), &detail)];
    }
    let what =
        format!("would be denied on restart, which holds up the wave {name}. It begins once that is mended.");
    let mut notices = by_team(plan, &holdups.workloads, &format!("{name} held up"), &what);
    for (cluster, reasons) in &holdups.lasting {
        notices.push(plan.notice(
            &format!("{name} {cluster}"),
            &format!("The wave {name} waits: {}.", reasons.join("; ")),
        ));
    }
    notices
}

/// Makes one notice for each team, which names its first workloads. `what` goes on from their count.
fn by_team(plan: &Plan<'_>, workloads: &[Affected], occasion: &str, what: &str) -> Vec<Notice> {
    let mut teams = BTreeMap::<&str, Vec<&Affected>>::new();
    for workload in workloads {
        teams.entry(&workload.team).or_default().push(workload);
    }
    let mut notices = Vec::new();
    for (team, workloads) in teams {
        let names =
            Vec::from_iter(workloads.iter().take(MOST_NAMED).map(|workload| name_of(workload))).join(", ");
        let more = if workloads.len() > MOST_NAMED { ", …" } else { "" };
        let detail = format!("{} {what} See {names}{more}", count(workloads.len(), "workload"));
        notices.push(Notice { team: team.to_owned(), ..plan.notice(occasion, &detail) });
    }
    notices
}

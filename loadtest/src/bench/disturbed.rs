//! Warm admissions while something else goes on.

use std::time::Duration;

use countersign_testbed::http::runtime;
use countersign_testbed::{Behaviour, Proxy};
use nix::sys::signal::Signal;
use tokio::task::JoinSet;

use super::decide::warm;
use super::{Size, alternate};
use crate::lab::{self, Lab};
use crate::load;
use crate::report::{Figure, Row, Target};
use crate::simulated::made_up::Inventory;

/// One admission in so many has another beside it, for a new image on the registry that hangs.
const HANGING_EVERY: usize = 10;
/// Each takes long enough to have many samples.
const LONG_ROUNDS: usize = 3;

pub fn scan_and_hang(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let hanging = Proxy::start(lab.catalog.address)?;
    hanging.behave(Behaviour { delay: Duration::from_secs(3600), ..Behaviour::default() });
    let central = lab.bare_central(1, &[&lab::insecure(hanging.address)])?;
    central.apply(&lab.policies(lab::USUAL_POLICIES, "warn"))?;
    let tenth = size.fleet.tenth();
    let fleet = central.populate(
        tenth.clusters,
        Inventory { workloads: tenth.workloads, images: &lab.catalog.signed(tenth.images) },
    )?;
    let (images, scans) = (warm(lab, &fleet)?, central.metric("scans_total")?);
    let admit = |turn| fleet.admit(turn, &images);
    let idle = || load::steady(size.rate, size.round_time, admit)?.all_right();

    // This service scans nothing, so whatever its tail gains meanwhile is the machine's doing.
    let other = lab.central("warn")?;
    let other_fleet = other.join(tenth.clusters)?;
    warm(lab, &other_fleet)?;
    let scan = || central.apply(&[lab::one_more_policy()]).and_then(|()| central.await_scan());

    let [calm, scanning, beside] = alternate(size.rounds.min(LONG_ROUNDS), |side| match side {
        // Each shim fetches what the last scan changed within a heartbeat, and that is not idleness.
        0 => {
            std::thread::sleep(size.settle_time);
            idle()
        }
        1 => load::during(size.rate, scan, admit)?.all_right(),
        _ => {
            std::thread::sleep(size.settle_time);
            load::during(size.rate, scan, |turn| other_fleet.admit(turn, &images))?.all_right()
        }
    })?;
    let scans = central.metric("scans_total")? - scans;

    std::thread::sleep(size.settle_time);
    let (runtime, mut stuck) = (runtime()?, lab.catalog.signed_at(hanging.address, usize::MAX).into_iter());
    // Verifications outlive their round, so the idle rounds are the other service's.
    let [before, hung] = alternate(size.rounds, |side| {
        if side == 0 {
            return load::steady(size.rate, size.round_time, |turn| other_fleet.admit(turn, &images))?
                .all_right();
        }
        let mut waiting = JoinSet::new();
        let admit_both = |turn: usize| {
            if let Some(image) = turn.is_multiple_of(HANGING_EVERY).then(|| stuck.next()).flatten() {
                waiting.spawn_on(fleet.admit(turn, &[image]), runtime.handle());
            }
            admit(turn)
        };
        load::steady(size.rate, size.round_time, admit_both)?.all_right()
    })?;
    Ok(vec![
        Row::new("during-scan", "Warm admission p99 during a full scan", &scanning, Target::AtMost(2.0))
            .tail_against("idle", &calm)
            .count("workloadsScanned", scans),
        Row::new("beside-scan", "The same, at another service on the machine", &beside, Target::AtMost(2.0))
            .tail_against("idle", &calm),
        Row::new("registry-hangs", "Warm admission p99 with a registry hanging", &hung, Target::AtMost(2.0))
            .tail_against("idle", &before)
            .count("hangingRequests", hanging.take_requests().len() as u64),
    ])
}

pub fn rolling_restart(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let mut central = lab.bare_central(2, &[])?;
    central.apply(&lab.policies(lab::USUAL_POLICIES, "enforce"))?;
    let fleet = central.join(size.reconnecting_shims)?;
    let images = warm(lab, &fleet)?;
    let admit = |turn| fleet.admit(turn, &images);
    let mut restart = || {
        central
            .replicas
            .iter_mut()
            .try_for_each(|replica| replica.stop(Signal::SIGTERM).and_then(|_| replica.resume()))
    };
    let [idle, restarting] = alternate(size.rounds.min(LONG_ROUNDS), |side| match side {
        0 => {
            std::thread::sleep(size.settle_time);
            load::steady(size.rate, size.round_time, admit)?.all_right()
        }
        _ => load::during(size.rate, &mut restart, admit),
    })?;
    let work = format!("Admission p99 in a rolling restart, {} shims", size.reconnecting_shims);
    restarting.first_failure.iter().for_each(crate::report::progress);
    Ok(vec![
        Row::new("restart", work, &restarting, Target::AtMost(3.0)).tail_against("idle", &idle),
        Row::new(
            "restart-failures",
            "Failed admissions in it",
            Figure::Count(restarting.failed),
            Target::AtMost(0.0),
        )
        .count("admissions", restarting.count()),
    ])
}

//! Restarts workloads, and holds each denial against what its workload had when its wave began.

use std::collections::HashMap;

use countersign_proto::v1::{Finding, Outcome};
use countersign_workload::{Digest, ImageRef};
use futures::{StreamExt as _, stream};
use jiff::{SignedDuration, Timestamp};

use super::world::{App, Workload, World};
use crate::load::block_on;
use crate::simulated::{Fleet, Shim, made_up};

/// No step can know of a tag that moves between its trial and its revision, so a tag's digest counts only
/// once it has stood this long.
const TRIAL_TIME: SignedDuration = SignedDuration::from_secs(10);
const PARALLEL_RESTARTS: usize = 16;

/// These are by the cluster's name.
pub type Beginnings = HashMap<String, Timestamp>;

#[derive(Default)]
pub struct Checker {
    /// This many were answered.
    pub restarts: u64,
    denied: Vec<(Workload, Finding)>,
}

impl Checker {
    /// Each denial is reported as a shim would, so that it can halt the waves.
    pub fn restart(
        &mut self,
        fleet: &Fleet,
        world: &World<'_>,
        workloads: impl Iterator<Item = Workload>,
    ) -> anyhow::Result<()> {
        let restart = |workload @ (cluster, number): Workload| async move {
            let (shim, image) = fleet.shim(cluster).ok().zip(world.image_of(workload))?;
            let findings = denials(&shim, number, image.written.clone()).await.ok()?;
            if !findings.is_empty() {
                shim.upload(vec![made_up::denial(number, &image, findings.clone())]).await.ok();
            }
            Some((workload, findings))
        };
        let answers = stream::iter(workloads).map(restart).buffer_unordered(PARALLEL_RESTARTS);
        let answers: Vec<_> = block_on(async { Ok(answers.collect().await) })?;
        for (workload, findings) in answers.into_iter().flatten() {
            self.restarts += 1;
            self.denied.extend(findings.into_iter().map(|finding| (workload, finding)));
        }
        Ok(())
    }

    pub fn denials(&self) -> usize {
        self.denied.len()
    }

    /// The exceptions outlast the run, so only a new image may be denied, and only once a wave has begun.
    pub fn broken_promises(&self, fleet: &Fleet, world: &World<'_>, beginnings: &Beginnings) -> Vec<String> {
        let mut broken = Vec::new();
        for (workload @ (cluster, _), finding) in &self.denied {
            let name = fleet.0.get(*cluster).map_or("", |shim| &shim.name);
            let digest = finding.image.parse::<ImageRef>().ok().and_then(|image| image.digest().cloned());
            let is_new = match (world.app_of(*workload), digest, beginnings.get(name)) {
                (Some(app), Some(digest), Some(began)) => !had(app, &digest, *began),
                _ => false,
            };
            if !is_new {
                broken.push(format!("in {name}: {}", finding.message));
            }
        }
        broken
    }
}

/// Counts the clusters that do not deny an unsigned image that nobody has run.
pub fn count_lenient(fleet: &Fleet, world: &World<'_>) -> anyhow::Result<u64> {
    let image = world.stranger();
    block_on(async {
        let mut lenient = 0;
        for shim in &fleet.0 {
            lenient += u64::from(denials(shim, 0, image.clone()).await?.is_empty());
        }
        Ok(lenient)
    })
}

async fn denials(shim: &Shim, workload: usize, image: String) -> anyhow::Result<Vec<Finding>> {
    let verdicts = shim.decide(&made_up::admission_of(workload, [image])).await?.verdicts;
    let findings = verdicts.into_iter().flat_map(|verdict| verdict.findings);
    Ok(findings.filter(|finding| finding.outcome() == Outcome::Deny).collect())
}

fn had(app: &App, digest: &Digest, began: Timestamp) -> bool {
    let tagged_before = app.tagged.iter().rfind(|(time, _)| *time <= began - TRIAL_TIME);
    *digest == app.running || tagged_before.is_some_and(|(_, tagged)| tagged == digest)
}

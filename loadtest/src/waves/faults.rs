//! Clusters that fall silent, and replicas that are killed.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal::SIGKILL;
use rand::RngExt as _;
use rand::rngs::StdRng;

use crate::lab::Central;
use crate::simulated::Fleet;

const KILLS: usize = 6;
/// One cluster in so many falls silent.
const SILENT_EVERY: usize = 10;

pub struct Faults {
    /// These are still to come, with the next one last.
    coming: Vec<(Duration, Fault)>,
    silent: BTreeSet<usize>,
    silences: u64,
    kills: u64,
}

enum Fault {
    Silence(usize),
    Return(usize),
    /// It is started again at once.
    Kill(usize),
}

impl Faults {
    /// All are over within `time`.
    pub fn new(clusters: usize, time: Duration, random: &mut StdRng) -> Self {
        let mut coming = Vec::new();
        for cluster in (0..clusters).step_by(SILENT_EVERY) {
            let start = time.mul_f64(random.random_range(0.0..0.6));
            coming.push((start, Fault::Silence(cluster)));
            coming.push((start + time.mul_f64(random.random_range(0.1..0.4)), Fault::Return(cluster)));
        }
        coming.extend(
            (0..KILLS).map(|turn| (time.mul_f64(random.random()), Fault::Kill(turn % super::REPLICAS))),
        );
        coming.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        Self { coming, silent: BTreeSet::new(), silences: 0, kills: 0 }
    }

    /// Does what is due by then.
    pub fn act(&mut self, elapsed: Duration, central: &mut Central, fleet: &Fleet) -> anyhow::Result<()> {
        while let Some((_, fault)) = self.coming.pop_if(|(time, _)| *time <= elapsed) {
            match fault {
                Fault::Silence(cluster) => {
                    fleet.shim(cluster)?.set_silent(true);
                    self.silent.insert(cluster);
                    self.silences += 1;
                }
                Fault::Return(cluster) => {
                    fleet.shim(cluster)?.set_silent(false);
                    self.silent.remove(&cluster);
                }
                Fault::Kill(number) => {
                    let Some(replica) = central.replicas.get_mut(number) else { continue };
                    replica.stop(SIGKILL)?;
                    replica.resume()?;
                    self.kills += 1;
                }
            }
        }
        Ok(())
    }

    pub fn is_silent(&self, cluster: usize) -> bool {
        self.silent.contains(&cluster)
    }

    pub fn are_over(&self) -> bool {
        self.coming.is_empty()
    }

    pub fn silences(&self) -> u64 {
        self.silences
    }

    pub fn kills(&self) -> u64 {
        self.kills
    }
}

//! How much each experiment does.

use std::time::Duration;

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// Just enough to see that it works
    Tiny,
    /// Under six minutes, with a smaller fleet
    Quick,
    /// The sizes that the targets are for
    Full,
}

pub struct Size {
    pub rounds: usize,
    pub round_time: Duration,
    /// For what one round set going to end, before another is called idle.
    pub settle_time: Duration,
    /// Of admissions a second, in an open loop.
    pub rate: u32,
    pub pod_rate: u32,
    /// Verified in each round, in each format.
    pub fresh_images: usize,
    pub burst: usize,
    pub exceptions: usize,
    pub idle_clusters: usize,
    /// Their statements are counted for this long.
    pub idle_time: Duration,
    pub many_policies: usize,
    pub herd: usize,
    pub herd_clusters: usize,
    pub reconnecting_shims: usize,
    pub watched_pods: usize,
    pub sbom_images: usize,
    pub sbom_bytes: usize,
    /// Of event batches, in each round.
    pub uploads: usize,
    pub fleet: FleetSize,
}

#[derive(Clone, Copy)]
pub struct FleetSize {
    pub clusters: usize,
    /// In each cluster.
    pub workloads: usize,
    pub images: usize,
    /// Of event batches, from each cluster.
    pub uploads: usize,
}

impl Size {
    pub fn of(preset: Preset) -> Self {
        let full = Self {
            rounds: 5,
            round_time: Duration::from_secs(4),
            settle_time: Duration::from_secs(11),
            rate: 500,
            pod_rate: 50,
            fresh_images: 16,
            burst: 200,
            exceptions: 20_000,
            idle_clusters: 10_000,
            idle_time: Duration::from_secs(60),
            many_policies: 1000,
            herd: 1000,
            herd_clusters: 50,
            reconnecting_shims: 1000,
            watched_pods: 10_000,
            sbom_images: 12,
            sbom_bytes: 20_000_000,
            uploads: 100,
            fleet: FleetSize { clusters: 1000, workloads: 1000, images: 50_000, uploads: 20 },
        };
        match preset {
            Preset::Full => full,
            Preset::Quick => Self {
                rounds: 2,
                round_time: Duration::from_secs(1),
                settle_time: Duration::from_secs(2),
                fresh_images: 8,
                exceptions: 5000,
                idle_clusters: 200,
                idle_time: Duration::from_secs(5),
                reconnecting_shims: 200,
                watched_pods: 500,
                sbom_images: 2,
                uploads: 10,
                fleet: FleetSize { clusters: 50, workloads: 200, images: 1000, uploads: 2 },
                ..full
            },
            Preset::Tiny => Self {
                rounds: 1,
                round_time: Duration::from_millis(400),
                settle_time: Duration::ZERO,
                rate: 50,
                pod_rate: 10,
                fresh_images: 8,
                burst: 20,
                exceptions: 100,
                idle_clusters: 10,
                idle_time: Duration::from_secs(1),
                many_policies: 20,
                herd: 60,
                herd_clusters: 6,
                reconnecting_shims: 6,
                watched_pods: 20,
                sbom_images: 2,
                sbom_bytes: 2_000_000,
                uploads: 2,
                fleet: FleetSize { clusters: 10, workloads: 20, images: 200, uploads: 1 },
            },
        }
    }
}

impl FleetSize {
    pub fn tenth(self) -> Self {
        Self { clusters: self.clusters / 10, images: self.images / 10, ..self }
    }
}

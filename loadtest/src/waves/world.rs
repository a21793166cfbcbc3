//! The teams' applications, and what the teams do to them.

use std::time::Duration;

use countersign_proto::v1::InventoryItem;
use countersign_workload::Digest;
use jiff::Timestamp;
use rand::RngExt as _;
use rand::rngs::StdRng;

use crate::lab::catalog::Catalog;
use crate::simulated::made_up::{self, Image};

const WORKLOADS: usize = 5;
const TAG: &str = "live";
/// Of ten applications, this many begin unsigned. The first is never signed, and runs only in the last wave.
const UNSIGNED_IN_TEN: usize = 6;
const FEWEST_APPS: usize = 20;

/// A cluster's number, and that of a workload in it.
pub type Workload = (usize, usize);

pub struct World<'a> {
    catalog: &'a Catalog,
    apps: Vec<App>,
    /// For each cluster, these are the applications that its workloads run.
    clusters: Vec<Vec<usize>>,
    /// These are still to come, with the next one last.
    deeds: Vec<(Duration, Deed)>,
}

pub struct App {
    repository: String,
    /// Its Pods go on running this digest, wherever the tag moves.
    pub running: Digest,
    /// The tag has come to name each of these at its time.
    pub tagged: Vec<(Timestamp, Digest)>,
}

enum Deed {
    Sign { app: usize, digest: Digest },
    MoveTag { app: usize, build: usize, digest: Digest },
}

impl<'a> World<'a> {
    /// All that the teams do is done within `time`.
    pub fn new(
        catalog: &'a Catalog,
        clusters: usize,
        time: Duration,
        random: &mut StdRng,
    ) -> anyhow::Result<Self> {
        let mut world = Self { catalog, apps: Vec::new(), clusters: Vec::new(), deeds: Vec::new() };
        let apps = FEWEST_APPS.max(clusters / 50 * 10);
        for app in 0..apps {
            let repository = format!("teams/app-{app}");
            let running = catalog.push(&repository, app);
            catalog.tag(&repository, TAG, app);
            if app % 10 >= UNSIGNED_IN_TEN {
                catalog.sign(&repository, &running)?;
            } else if !is_never_signed(app) {
                world.deeds.push((
                    time.mul_f64(random.random_range(0.0..0.5)),
                    Deed::Sign { app, digest: running.clone() },
                ));
            }
            if random.random_bool(0.5) {
                world.plan_move(app, apps + app, &repository, time, random);
            }
            world.apps.push(App { repository, tagged: vec![(Timestamp::MIN, running.clone())], running });
        }
        world.deeds.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        for cluster in 0..clusters {
            let may_run = |app: &usize| !is_never_signed(*app) || wave_of(cluster, clusters) == 2;
            let picks = std::iter::repeat_with(|| random.random_range(0..apps));
            world.clusters.push(picks.filter(may_run).take(WORKLOADS).collect());
        }
        Ok(world)
    }

    pub fn inventory(&self, cluster: usize) -> Vec<InventoryItem> {
        let item = |number| Some(made_up::workload(number, &self.image_of((cluster, number))?));
        (0..WORKLOADS).filter_map(item).collect()
    }

    /// Does what is due by then.
    pub fn act(&mut self, elapsed: Duration) -> anyhow::Result<()> {
        while let Some((_, deed)) = self.deeds.pop_if(|(time, _)| *time <= elapsed) {
            let (Deed::Sign { app, .. } | Deed::MoveTag { app, .. }) = deed;
            let Some(app) = self.apps.get_mut(app) else { continue };
            match deed {
                Deed::Sign { digest, .. } => self.catalog.sign(&app.repository, &digest)?,
                Deed::MoveTag { build, digest, .. } => {
                    self.catalog.tag(&app.repository, TAG, build);
                    app.tagged.push((Timestamp::now(), digest));
                }
            }
        }
        Ok(())
    }

    pub fn app_of(&self, (cluster, number): Workload) -> Option<&App> {
        self.apps.get(*self.clusters.get(cluster)?.get(number)?)
    }

    pub fn image_of(&self, workload: Workload) -> Option<Image> {
        let app = self.app_of(workload)?;
        let written = format!("{}/{}:{TAG}", self.catalog.address, app.repository);
        Some(Image { running: format!("{written}@{}", app.running), written, is_signed: false })
    }

    /// Nobody has run it, and nobody will sign it.
    pub fn stranger(&self) -> String {
        format!("{}/teams/stranger@{}", self.catalog.address, self.catalog.push("teams/stranger", usize::MAX))
    }

    pub fn all_workloads(&self) -> impl Iterator<Item = Workload> + use<> {
        (0..self.clusters.len()).flat_map(|cluster| (0..WORKLOADS).map(move |number| (cluster, number)))
    }

    pub fn some_workloads(&self, count: usize, random: &mut StdRng) -> Vec<Workload> {
        (0..count)
            .map(|_| (random.random_range(0..self.clusters.len()), random.random_range(0..WORKLOADS)))
            .collect()
    }

    pub fn moves(&self) -> u64 {
        self.apps.iter().map(|app| app.tagged.len() as u64 - 1).sum()
    }

    /// The new image is signed at a time of its own, which may be before or after the move.
    fn plan_move(&mut self, app: usize, build: usize, repository: &str, time: Duration, random: &mut StdRng) {
        let digest = self.catalog.push(repository, build);
        if !is_never_signed(app) {
            self.deeds.push((
                time.mul_f64(random.random_range(0.0..0.7)),
                Deed::Sign { app, digest: digest.clone() },
            ));
        }
        self.deeds.push((time.mul_f64(random.random()), Deed::MoveTag { app, build, digest }));
    }
}

/// A twentieth of the clusters is in the first wave, and the second goes up to a half.
pub fn wave_of(cluster: usize, clusters: usize) -> usize {
    [clusters.div_ceil(20), clusters.div_ceil(2)].iter().filter(|end| cluster >= **end).count()
}

fn is_never_signed(app: usize) -> bool {
    app.is_multiple_of(10)
}

//! `adoption`: how many workloads pass, and when all would at the present pace.

use std::collections::HashMap;

use countersign_store::{Adoption, ClusterId, Counts, EarlierAdoption};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::readiness::select_clusters;
use super::{Result, View};

/// A share that rises by less in a week is taken to stand still. `reporting.pace` has the same.
const LEAST_PACE: f64 = 0.05;

pub struct PacedAdoption {
    pub adoption: Adoption,
    /// Of the workloads that a policy covers, this many in a hundred pass.
    pub percent: Option<f64>,
    /// This is in percentage points.
    pub weekly_change: Option<f64>,
    pub done_on: Option<Date>,
}

impl View<'_> {
    /// `clusters` is a label selector, as the user wrote it.
    pub async fn adoption(&self, dimension: &str, clusters: &str) -> Result<Vec<PacedAdoption>> {
        let (rows, earlier) = match clusters {
            "" => (self.counts_by(dimension).await?, self.earlier_counts_by(dimension).await?),
            selector => self.adoption_in(dimension, selector).await?,
        };
        let earlier: HashMap<_, _> = earlier.iter().map(|row| (&row.adoption.name, row)).collect();
        let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
        let with_pace = |row: Adoption| {
            let earlier = earlier.get(&row.name).copied();
            paced(row, earlier, today)
        };
        Ok(rows.into_iter().map(with_pace).collect())
    }

    pub(super) async fn counts_by(&self, dimension: &str) -> Result<Vec<Adoption>> {
        Ok(match self.teams() {
            None => self.store.adoption(dimension).await?,
            Some(teams) => self.store.team_adoption(teams, dimension, None).await?,
        })
    }

    /// History is kept by team, and not by anything else within one, so a team has no other pace.
    async fn earlier_counts_by(&self, dimension: &str) -> Result<Vec<EarlierAdoption>> {
        Ok(match (self.teams(), dimension) {
            (None, _) | (Some(_), "team") => self.store.earlier_adoption(dimension).await?,
            (Some(teams), "fleet") => self.store.earlier_team_adoption(teams).await?,
            (Some(_), _) => Vec::new(),
        })
    }

    /// History is kept by cluster, and not by team or policy within one, so those have no pace here.
    async fn adoption_in(
        &self,
        dimension: &str,
        selector: &str,
    ) -> Result<(Vec<Adoption>, Vec<EarlierAdoption>)> {
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        let (_, clusters) = select_clusters(&snapshot, &self.clusters().await?, selector)?;
        let ids: Vec<ClusterId> = clusters.iter().map(|cluster| cluster.id).collect();
        if let Some(teams) = self.teams() {
            return Ok((self.store.team_adoption(teams, dimension, Some(&ids)).await?, Vec::new()));
        }
        let names: Vec<&str> = clusters.iter().map(|cluster| cluster.name.as_str()).collect();
        let earlier = match dimension {
            "cluster" => self.store.earlier_adoption(dimension).await?,
            "fleet" => self.store.earlier_adoption_in(&names).await?,
            _ => Vec::new(),
        };
        Ok((self.store.adoption_in(dimension, &ids).await?, earlier))
    }
}

fn paced(adoption: Adoption, earlier: Option<&EarlierAdoption>, today: Date) -> PacedAdoption {
    let now = percent(&adoption.counts);
    let change = |earlier: &EarlierAdoption| {
        Some(7.0 * (now? - percent(&earlier.adoption.counts)?) / earlier.days_ago as f64)
    };
    let weekly_change = earlier.and_then(change);
    let days_left = match (now, weekly_change) {
        (Some(now), Some(pace)) if now < 100.0 && pace >= LEAST_PACE => {
            Some((7.0 * (100.0 - now) / pace).ceil() as i64)
        }
        _ => None,
    };
    let done_on = days_left.and_then(|days| today.checked_add(Span::new().try_days(days).ok()?).ok());
    PacedAdoption { adoption, percent: now, weekly_change, done_on }
}

fn percent(counts: &Counts) -> Option<f64> {
    let covered = counts.total - counts.uncovered;
    (covered > 0).then(|| 100.0 * counts.passing as f64 / covered as f64)
}

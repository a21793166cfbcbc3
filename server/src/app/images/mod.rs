//! `images`: what the inventory has and who signed it, and what ran on any day.

mod discover;
mod globs;
mod suggest;
mod survey;

use std::ops::Range;

use countersign_store::{ImageFilter, ImageGroup, ListedImage, ListedRun, Silence};
use futures::stream::{self, BoxStream, StreamExt as _, TryStreamExt as _};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub use suggest::{Leftover, Suggestion};

use super::{App, Error, Result, View};
use crate::record;

pub const GROUPINGS: [&str; 3] = ["repository", "registry", "signer"];
pub const IMAGE_STATES: [&str; 5] = ["failing", "unknown", "excepted", "passing", "uncovered"];
const PAGE_LENGTH: u32 = 2000;

/// Where the record of one day may not be whole.
pub struct Gaps {
    pub silences: Vec<Silence>,
    /// Set where the record does not reach back to the start of the day.
    pub record_start: Option<Timestamp>,
    /// Some of what clusters have reported is not in the record yet.
    pub is_behind: bool,
}

impl View<'_> {
    pub async fn images(&self, filter: &ImageFilter, limit: Option<u32>) -> Result<Vec<ListedImage>> {
        self.require_cluster(&filter.place).await?;
        self.app.name_signers().await?;
        Ok(self.store.images(&self.narrow_images(filter), limit).await?)
    }

    /// `by` is one of [`GROUPINGS`].
    pub async fn image_groups(
        &self,
        filter: &ImageFilter,
        by: &str,
        limit: Option<u32>,
    ) -> Result<Vec<ImageGroup>> {
        self.require_cluster(&filter.place).await?;
        self.app.name_signers().await?;
        Ok(self.store.image_groups(&self.narrow_images(filter), by, limit).await?)
    }

    /// The runs are read a page at a time, as the caller takes them.
    pub async fn runs_on(
        &self,
        day: Date,
        filter: ImageFilter,
    ) -> Result<BoxStream<'static, Result<ListedRun>>> {
        let period = period_of(day)?;
        self.require_past_cluster(filter.place.cluster.as_deref()).await?;
        self.app.name_signers().await?;
        record::catch_up(self.store).await;
        let start = (self.store.clone(), self.narrow_images(&filter), period, 0);
        let pages = stream::try_unfold(start, |(store, filter, period, after)| async move {
            let page = store.runs(&filter, &period, after, PAGE_LENGTH).await?;
            let Some(last) = page.last().map(|run| run.id) else { return Result::Ok(None) };
            Ok(Some((stream::iter(page).map(Ok), (store, filter, period, last))))
        });
        Ok(pages.try_flatten().boxed())
    }

    pub async fn gaps_on(&self, day: Date, cluster: Option<&str>) -> Result<Gaps> {
        let period = period_of(day)?;
        let visible = self.clusters().await?;
        let mut silences = self.store.silences(cluster, &period).await?;
        silences.retain(|silence| visible.has(&silence.cluster));
        Ok(Gaps {
            silences,
            record_start: self.store.record_start(&period).await?,
            is_behind: !record::catch_up(self.store).await,
        })
    }

    fn narrow_images(&self, filter: &ImageFilter) -> ImageFilter {
        ImageFilter { place: self.narrow(&filter.place), ..filter.clone() }
    }
}

impl App {
    /// Has the database name signers by the documents as they are now.
    async fn name_signers(&self) -> Result<()> {
        self.fleet.catch_up().await;
        self.signers.catch_up().await.map_err(|error| match error.downcast::<countersign_store::Error>() {
            Ok(error) => error.into(),
            Err(error) => Error::internal(error),
        })
    }
}

/// A day is in UTC.
fn period_of(day: Date) -> Result<Range<Timestamp>> {
    let start = day.to_zoned_datetime(TimeZone::UTC).map(|start| start.timestamp());
    match start {
        Ok(start) if (Timestamp::UNIX_EPOCH..=Timestamp::now()).contains(&start) => {
            Ok(start..start + SignedDuration::from_hours(24))
        }
        _ => Err(Error::input(format!("there is no record of {day}; give a day up to today, in UTC"))),
    }
}

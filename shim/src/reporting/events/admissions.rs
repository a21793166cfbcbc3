//! The Pods and Jobs that were admitted, for the service's record of what ran.
//!
//! One that makes an event goes with that, through the spool. A plain pass is not worth a write to
//! disk, and waits here.

use std::collections::VecDeque;
use std::hash::{BuildHasher as _, RandomState};
use std::time::Duration;

use countersign_proto::v1::Admission;
use prost::Message as _;

/// A workload's further Pods with the same images are not reported for this long.
const REPEAT_TIME: Duration = Duration::from_secs(600);
const MAX_WORKLOADS: u64 = 10_000;
const WAITING_BYTES: usize = 4 << 20;
const BATCH_BYTES: usize = 256 << 10;
pub(super) const BATCHES: usize = WAITING_BYTES / BATCH_BYTES;
const SECONDS_IN_A_DAY: i64 = 24 * 3600;

pub(super) struct Admissions {
    /// By a hash of each workload, a hash of what was last reported of it.
    reported: moka::sync::Cache<u64, u64>,
    hasher: RandomState,
    waiting: VecDeque<Admission>,
    waiting_bytes: usize,
    is_full: bool,
}

impl Default for Admissions {
    fn default() -> Self {
        Self {
            reported: moka::sync::Cache::builder()
                .max_capacity(MAX_WORKLOADS)
                .time_to_live(REPEAT_TIME)
                .build(),
            hasher: RandomState::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            is_full: false,
        }
    }
}

impl Admissions {
    /// Whether it tells the record something. The record goes by days, so the first of each day does.
    pub fn is_news(&self, admission: &Admission) -> bool {
        let Admission { time, namespace, workload_kind, workload_name, images, .. } = admission;
        let workload = self.hasher.hash_one((namespace, workload_kind, workload_name));
        let images: Vec<Vec<u8>> = images.iter().map(|image| image.encode_to_vec()).collect();
        let content = self.hasher.hash_one((images, time.map(|time| time.seconds / SECONDS_IN_A_DAY)));
        let is_news = self.reported.get(&workload) != Some(content);
        if is_news {
            self.reported.insert(workload, content);
        }
        is_news
    }

    pub fn add(&mut self, admission: Admission) {
        let was_full = std::mem::replace(&mut self.is_full, self.waiting_bytes >= WAITING_BYTES);
        if !self.is_full {
            self.waiting_bytes += admission.encoded_len();
            self.waiting.push_back(admission);
        } else if !was_full {
            tracing::error!(
                "Pods that pass are left out of the record, until the service takes those that wait"
            );
        }
    }

    /// Returns the oldest, and whether those are all. They stay until [`Self::remove`].
    pub fn batch(&self) -> (Vec<Admission>, bool) {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for admission in &self.waiting {
            if bytes >= BATCH_BYTES {
                return (batch, false);
            }
            bytes += admission.encoded_len();
            batch.push(admission.clone());
        }
        (batch, true)
    }

    pub fn remove(&mut self, count: usize) {
        for admission in self.waiting.drain(..count.min(self.waiting.len())) {
            self.waiting_bytes -= admission.encoded_len();
        }
    }
}

#[cfg(test)]
mod tests {
    use countersign_proto::ProtoTime;
    use countersign_proto::v1::AdmittedImage;

    use super::*;

    fn admission(name: &str, image: &str, seconds: i64) -> Admission {
        Admission {
            time: Some(ProtoTime { seconds, nanos: 0 }),
            workload_name: name.into(),
            images: vec![AdmittedImage { written: image.into(), ..AdmittedImage::default() }],
            ..Admission::default()
        }
    }

    #[test]
    fn only_another_workload_image_or_day_is_news() {
        let admissions = Admissions::default();
        let seen = [
            ("web", "v1", 0, true),
            ("web", "v1", 5, false),
            ("api", "v1", 6, true),
            ("web", "v2", 7, true),
            ("web", "v1", 8, true),
            ("web", "v1", SECONDS_IN_A_DAY, true),
        ];
        for (name, image, seconds, expected) in seen {
            assert_eq!(admissions.is_news(&admission(name, image, seconds)), expected, "at {seconds}");
        }
    }
}

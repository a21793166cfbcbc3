//! The plain passes and lost events that the service is still to count.

use std::collections::BTreeMap;

use countersign_proto::v1::{CountsId, ReportRequest, Tally};

pub(super) struct Counts {
    /// Plain passes by policy. They are not worth a write to disk.
    tallies: BTreeMap<String, u64>,
    next_id: CountsId,
    /// The service may have counted this and its reply been lost, so it is sent again exactly as it is.
    unconfirmed: Option<ReportRequest>,
}

impl Default for Counts {
    fn default() -> Self {
        let next_id = CountsId { sender: rand::random(), number: 0 };
        Self { tallies: BTreeMap::new(), next_id, unconfirmed: None }
    }
}

impl Counts {
    pub fn add_pass(&mut self, policy: String) {
        *self.tallies.entry(policy).or_default() += 1;
    }

    pub fn has_unconfirmed(&self) -> bool {
        self.unconfirmed.is_some()
    }

    /// The unconfirmed report, or else a new one of the tallies and the `lost` events, if there are any.
    pub fn next_report(&mut self, lost: u64) -> Option<ReportRequest> {
        let has_news = lost > 0 || !self.tallies.is_empty();
        if self.unconfirmed.is_none() && has_news {
            let tallies = std::mem::take(&mut self.tallies);
            self.unconfirmed = Some(ReportRequest {
                tallies: tallies.into_iter().map(|(policy, admitted)| Tally { policy, admitted }).collect(),
                dropped: lost.try_into().unwrap_or(u32::MAX),
                counts_id: Some(self.next_id),
                ..ReportRequest::default()
            });
            self.next_id.number = self.next_id.number.wrapping_add(1);
        }
        self.unconfirmed.clone()
    }

    /// Notes that the service has the report. Returns how many lost events it told of.
    pub fn confirm(&mut self) -> u64 {
        self.unconfirmed.take().map_or(0, |report| report.dropped.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_stays_the_same_until_it_is_confirmed() {
        let mut counts = Counts::default();
        counts.add_pass("first".into());
        let first = counts.next_report(2).unwrap();
        counts.add_pass("second".into());
        assert_eq!(counts.next_report(5).unwrap(), first);
        assert_eq!(counts.confirm(), 2);

        let second = counts.next_report(3).unwrap();
        assert_ne!(second.counts_id, first.counts_id);
        assert_eq!(second.tallies, [Tally { policy: "second".into(), admitted: 1 }]);
        assert_eq!(counts.confirm(), 3);
        assert_eq!(counts.next_report(0), None);
    }
}

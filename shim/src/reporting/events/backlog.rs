//! What the service has not stored yet: the events in the spool, those that wait in memory because
//! the spool could not take them, and the number that are lost.

use std::collections::VecDeque;
use std::path::Path;

use countersign_proto::v1::Event;
use prost::Message as _;

use super::loss_count::LossCount;
use super::spool::Spool;
use crate::metrics::Metrics;

const MEMORY_BYTES: u64 = 16 << 20;
/// This much of the memory is uploaded in one call.
const BATCH_BYTES: u64 = 1 << 20;
pub(super) const BATCHES_IN_MEMORY: u64 = MEMORY_BYTES / BATCH_BYTES;

pub(super) struct Backlog {
    pub spool: Spool,
    /// How much room the spool and the memory may take together while the service is away.
    capacity: u64,
    memory: VecDeque<Event>,
    memory_bytes: u64,
    /// The lost events that the service has not been told of.
    lost: u64,
    /// This is `lost` plus the events in memory, which a crash would lose.
    lost_on_restart: LossCount,
    is_spool_failing: bool,
    metrics: Metrics,
}

impl Backlog {
    pub fn open(state_dir: &Path, capacity: u64, metrics: Metrics) -> Self {
        let lost_on_restart = LossCount::open(state_dir);
        let lost = lost_on_restart.saved();
        if lost > 0 {
            metrics.events_dropped.add(lost, &[]);
            tracing::error!("{lost} events were lost before this start");
        }
        Self {
            spool: Spool::open(&state_dir.join("spool"), capacity),
            capacity,
            memory: VecDeque::new(),
            memory_bytes: 0,
            lost,
            lost_on_restart,
            is_spool_failing: false,
            metrics,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.spool.bytes() + self.memory_bytes
    }

    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// Returns whether the event is safe on disk.
    pub fn add(&mut self, event: Event) -> bool {
        let Err(error) = self.spool.append(&event) else {
            self.is_spool_failing = false;
            return true;
        };
        if !self.is_spool_failing {
            self.is_spool_failing = true;
            tracing::warn!("events wait in memory, since they cannot be spooled: {error}");
        }
        if self.memory_bytes + size(&event) > MEMORY_BYTES {
            self.lose(&event);
        } else {
            self.memory_bytes += size(&event);
            self.memory.push_back(event);
        }
        self.save_loss_count();
        false
    }

    /// The oldest events in memory. They stay there until [`Self::remove_from_memory`].
    pub fn batch_from_memory(&self) -> Vec<Event> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for event in &self.memory {
            if bytes >= BATCH_BYTES {
                break;
            }
            bytes += size(event);
            batch.push(event.clone());
        }
        batch
    }

    /// Forgets the oldest events in memory, which are now stored elsewhere.
    pub fn remove_from_memory(&mut self, count: usize) {
        for event in self.memory.drain(..count.min(self.memory.len())) {
            self.memory_bytes -= size(&event);
        }
        self.save_loss_count();
    }

    /// Prepares for a wait, since the service is away. Events go from memory to the spool if that takes
    /// them now, and the newest are dropped until the rest fit the capacity.
    pub fn settle(&mut self) {
        let spooled = self.memory.iter().take_while(|event| self.spool.append(event).is_ok()).count();
        self.remove_from_memory(spooled);
        while self.bytes() > self.capacity
            && let Some(event) = self.memory.pop_back()
        {
            self.memory_bytes -= size(&event);
            self.lose(&event);
        }
    }

    /// Takes on losses from a damaged spool, or that another shim could not report.
    pub fn add_lost(&mut self, count: u64) {
        self.lost = self.lost.saturating_add(count);
        self.save_loss_count();
    }

    /// Forgets losses that are now counted elsewhere.
    pub fn remove_lost(&mut self, count: u64) {
        self.lost = self.lost.saturating_sub(count);
        self.save_loss_count();
    }

    fn lose(&mut self, event: &Event) {
        self.lost = self.lost.saturating_add(1);
        self.metrics.events_dropped.add(1, &[]);
        tracing::error!(uid = event.id, "an event is lost, since there is no room for it to wait");
    }

    fn save_loss_count(&mut self) {
        if let Err(error) = self.lost_on_restart.save(self.lost.saturating_add(self.memory.len() as u64)) {
            tracing::error!("cannot keep the count of lost events in the state folder: {error}");
        }
    }
}

fn size(event: &Event) -> u64 {
    event.encoded_len() as u64
}

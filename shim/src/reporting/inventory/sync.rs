//! Sends the service what has changed since the last report, or everything after a gap.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher as _, RandomState};
use std::time::Duration;

use countersign_proto::v1::{SyncRequest, SyncResponse, WorkloadId};
use prost::Message as _;

use super::Service;
use super::objects::Objects;

const REQUEST_BYTES: usize = 512 << 10;
const CALL_TIME: Duration = Duration::from_secs(30);

pub(super) struct Reporter {
    service: Service,
    epoch: String,
    sequence: i64,
    /// By namespace, a hash of each workload as the service has it, or will once the queue is sent.
    sent: HashMap<String, HashMap<WorkloadId, u64>>,
    /// The same, of each namespace itself.
    sent_namespaces: HashMap<String, u64>,
    hasher: RandomState,
    queue: VecDeque<SyncRequest>,
    is_failing: bool,
}

impl Reporter {
    pub fn new(service: Service) -> Self {
        let epoch = format!("{:032x}", rand::random::<u128>());
        Self {
            service,
            epoch,
            sequence: 0,
            sent: HashMap::new(),
            sent_namespaces: HashMap::new(),
            hasher: RandomState::new(),
            queue: VecDeque::new(),
            is_failing: false,
        }
    }

    /// Gives the last reply, once the service has everything. `is_current`
    /// is false while a watch may be missing changes.
    pub async fn report(&mut self, objects: &mut Objects, is_current: bool) -> Option<SyncResponse> {
        loop {
            if self.queue.is_empty() {
                self.enqueue(objects);
            }
            let is_last = self.queue.len() == 1 && objects.dirty.is_empty();
            let request = SyncRequest {
                epoch: self.epoch.clone(),
                sequence: self.sequence,
                whole: is_last && is_current,
                ..self.queue.front()?.clone()
            };
            let reply = tokio::time::timeout(CALL_TIME, self.service.sync(request)).await;
            let reply =
                reply.unwrap_or_else(|_| Err(tonic::Status::deadline_exceeded("it did not answer in time")));
            let was_failing = std::mem::replace(&mut self.is_failing, reply.is_err());
            match reply.map(tonic::Response::into_inner) {
                Ok(reply) if reply.start_over => {
                    *self = Self::new(self.service.clone());
                    objects.mark_all_dirty();
                    return None;
                }
                Ok(reply) => {
                    self.queue.pop_front();
                    self.sequence += 1;
                    if is_last {
                        return Some(reply);
                    }
                }
                Err(_) if was_failing => return None,
                Err(status) => {
                    tracing::warn!(
                        "cannot report the workloads, and will keep trying: {}",
                        countersign_client::describe(&status)
                    );
                    return None;
                }
            }
        }
    }

    /// Takes namespaces until there is a full request. It always adds one, if only an empty one.
    fn enqueue(&mut self, objects: &mut Objects) {
        let (mut request, mut bytes) = (SyncRequest::default(), 0);
        while let Some(namespace) = self.queue.is_empty().then(|| objects.dirty.pop_first()).flatten() {
            bytes += self.add_namespace(&mut request, &namespace, objects);
            let (mut before, mut now) = (self.sent.remove(&namespace).unwrap_or_default(), HashMap::new());
            for item in objects.workloads(&namespace) {
                let (id, encoded) = (item.id.clone().unwrap_or_default(), item.encode_to_vec());
                let hash = self.hasher.hash_one(&encoded);
                if before.remove(&id) != Some(hash) {
                    request.changed.push(item);
                    bytes += encoded.len();
                }
                now.insert(id, hash);
                if bytes > REQUEST_BYTES {
                    self.queue.push_back(std::mem::take(&mut request));
                    bytes = 0;
                }
            }
            request.removed.extend(before.into_keys());
            self.sent.extend((!now.is_empty()).then_some((namespace, now)));
        }
        self.queue.push_back(request);
    }

    /// Adds a namespace that has changed or gone, and returns how many bytes that takes.
    fn add_namespace(&mut self, request: &mut SyncRequest, name: &str, objects: &Objects) -> usize {
        let Some(namespace) = objects.namespace(name) else {
            request.removed_namespaces.extend(self.sent_namespaces.remove_entry(name).map(|(name, _)| name));
            return 0;
        };
        let encoded = namespace.encode_to_vec();
        let hash = self.hasher.hash_one(&encoded);
        if self.sent_namespaces.insert(name.to_owned(), hash) == Some(hash) {
            return 0;
        }
        request.namespaces.push(namespace);
        encoded.len()
    }
}

//! Makes one statement of many callers' work. A lone caller does not wait, and however many there are,
//! a replica runs the statement only a few times a second.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::{Error, Result, Store};

const PAUSE: Duration = Duration::from_millis(250);
/// Every caller waits behind a statement whose connection has gone silent.
const STATEMENT_TIME: Duration = Duration::from_secs(8);

/// What one caller adds to a statement.
pub(crate) trait Batched: Sized + Send + 'static {
    type Answer: Send + 'static;

    /// Returns an answer for each, in order.
    fn run(store: &Store, all: Vec<Self>) -> impl Future<Output = Result<Vec<Self::Answer>>> + Send;
}

type Waiting<T> = (T, oneshot::Sender<Result<<T as Batched>::Answer>>);

/// It holds None while no task is working it off.
pub(crate) struct Batch<T: Batched>(Arc<Mutex<Option<Vec<Waiting<T>>>>>);

impl<T: Batched> Default for Batch<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Batched> Clone for Batch<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Batched> Batch<T> {
    /// The statement begins after this call, so it sees what a statement of the caller's own would.
    pub async fn submit(&self, store: &Store, item: T) -> Result<T::Answer> {
        let (sender, answer) = oneshot::channel();
        {
            let mut queue = self.lock();
            if queue.is_none() {
                tokio::spawn(self.clone().work_off(store.clone()));
            }
            queue.get_or_insert_default().push((item, sender));
        }
        answer.await.unwrap_or(Err(Error::Silent))
    }

    async fn work_off(self, store: Store) {
        while let Some(waiting) = self.take() {
            let (items, senders): (Vec<T>, Vec<_>) = waiting.into_iter().unzip();
            match timeout(STATEMENT_TIME, T::run(&store, items)).await.unwrap_or(Err(Error::Silent)) {
                Ok(answers) => {
                    for (sender, answer) in senders.into_iter().zip(answers) {
                        sender.send(Ok(answer)).ok();
                    }
                }
                Err(error) => {
                    let error = Arc::new(error);
                    for sender in senders {
                        sender.send(Err(Error::Shared(Arc::clone(&error)))).ok();
                    }
                }
            }
            sleep(PAUSE).await;
        }
    }

    /// With nothing waiting, it leaves the next caller to start another task.
    fn take(&self) -> Option<Vec<Waiting<T>>> {
        let mut queue = self.lock();
        let waiting = queue.take().filter(|waiting| !waiting.is_empty())?;
        *queue = Some(Vec::new());
        Some(waiting)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Vec<Waiting<T>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

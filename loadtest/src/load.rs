//! Sends calls, and times them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_testbed::http::runtime;
use futures::future::try_join_all;

#[derive(Clone, Default)]
pub struct Latencies {
    times: Vec<Duration>,
    pub failed: u64,
    pub first_failure: Option<String>,
}

impl Latencies {
    pub fn record(&mut self, time: Duration, result: anyhow::Result<()>) {
        self.times.push(time);
        if let Err(error) = result {
            self.failed += 1;
            self.first_failure.get_or_insert_with(|| format!("{error:#}"));
        }
    }

    pub fn time(&mut self, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        let started = Instant::now();
        work().map(|()| self.times.push(started.elapsed()))
    }

    pub fn add(&mut self, other: Self) {
        self.times.extend(other.times);
        self.failed += other.failed;
        self.first_failure = self.first_failure.take().or(other.first_failure);
    }

    pub fn count(&self) -> u64 {
        self.times.len() as u64
    }

    /// In milliseconds.
    pub fn mean(&self) -> f64 {
        self.times.iter().sum::<Duration>().as_secs_f64() * 1000.0 / self.times.len() as f64
    }

    /// In milliseconds, by nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut times = self.times.clone();
        times.sort_unstable();
        let rank = (times.len() * percent).div_ceil(100).saturating_sub(1);
        times.get(rank).map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0)
    }

    /// A quick wrong answer is no result.
    pub fn all_right(self) -> anyhow::Result<Self> {
        match &self.first_failure {
            Some(why) => anyhow::bail!("{} of {} calls failed: {why}", self.failed, self.count()),
            None => Ok(self),
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    runtime()?.block_on(work)
}

/// `rate` calls a second, for `time`.
pub fn steady<F>(rate: u32, time: Duration, call: impl FnMut(usize) -> F) -> anyhow::Result<Latencies>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    open_loop(rate, |elapsed| elapsed < time, call)
}

/// Each call is sent when it is due, whatever became of the others, and is timed from then. So a
/// stall counts against every call that it would have held up.
pub fn open_loop<F>(
    rate: u32,
    goes_on: impl Fn(Duration) -> bool,
    mut call: impl FnMut(usize) -> F,
) -> anyhow::Result<Latencies>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let (runtime, started, mut calls) = (runtime()?, Instant::now(), Vec::new());
    let offsets = (0..).map(|number| Duration::from_secs(number) / rate.max(1));
    for (number, offset) in offsets.take_while(|offset| offset.is_zero() || goes_on(*offset)).enumerate() {
        let (answer, due) = (call(number), started + offset);
        // The runtime's own timer is only good to a millisecond.
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        calls.push(runtime.spawn(async move { (answer.await, due.elapsed()) }));
    }
    let mut latencies = Latencies::default();
    for (result, time) in runtime.block_on(try_join_all(calls))? {
        latencies.record(time, result);
    }
    Ok(latencies)
}

/// As an open loop, for as long as `work` takes on another thread.
pub fn during<F>(
    rate: u32,
    work: impl FnOnce() -> anyhow::Result<()> + Send,
    call: impl FnMut(usize) -> F,
) -> anyhow::Result<Latencies>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        let latencies = open_loop(rate, |_| !work.is_finished(), call);
        work.join().map_err(|_| anyhow::anyhow!("the work beside the load panicked"))??;
        latencies
    })
}

/// How many calls `callers` get through in `time`, each calling again as soon as it is answered.
pub fn saturate<F>(
    callers: usize,
    time: Duration,
    call: impl Fn() -> F + Send + Sync + 'static,
) -> anyhow::Result<u64>
where
    F: Future<Output = anyhow::Result<()>> + Send,
{
    let (runtime, end, call) = (runtime()?, Instant::now() + time, Arc::new(call));
    let caller = |_| {
        let call = Arc::clone(&call);
        runtime.spawn(async move {
            let mut answered = 0;
            while Instant::now() < end {
                call().await?;
                answered += 1;
            }
            anyhow::Ok(answered)
        })
    };
    runtime.block_on(try_join_all((0..callers).map(caller)))?.into_iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let mut latencies = Latencies::default();
        (1..=200).rev().for_each(|millis| latencies.record(Duration::from_millis(millis), Ok(())));
        assert_eq!([50, 99, 100].map(|percent| latencies.percentile(percent)), [100.0, 198.0, 200.0]);
    }

    #[test]
    fn an_open_loop_sends_every_call_before_any_is_answered() {
        let all_sent = Arc::new(tokio::sync::Barrier::new(20));
        let call = |number| {
            let all_sent = Arc::clone(&all_sent);
            async move {
                all_sent.wait().await;
                anyhow::ensure!(number != 3, "the fourth");
                Ok(())
            }
        };
        let latencies = steady(1000, Duration::from_millis(20), call).unwrap();
        assert_eq!((latencies.count(), latencies.failed), (20, 1));
    }
}

//! What a process uses, from /proc.

use std::fs;
use std::time::Duration;

use anyhow::Context as _;
use countersign_testbed::Process;
use serde::Serialize;
use serde_json::{Value, json};

/// The unit of /proc/PID/stat on every Linux.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Resident, in MiB, with the pages of the program itself.
    pub memory: f64,
    pub peak_memory: f64,
    pub descriptors: u64,
    pub sockets: u64,
    #[serde(skip)]
    pub processor_time: Duration,
}

impl Usage {
    pub fn of(process: &Process) -> anyhow::Result<Self> {
        let folder = format!("/proc/{}", process.id());
        let (status, stat) =
            (fs::read_to_string(format!("{folder}/status"))?, fs::read_to_string(format!("{folder}/stat"))?);
        let (_, fields) = stat.rsplit_once(") ").context("a process has no state")?;
        let ticks: u32 =
            fields.split(' ').skip(11).take(2).filter_map(|ticks| ticks.parse::<u32>().ok()).sum();
        let open: Vec<_> = fs::read_dir(format!("{folder}/fd"))?
            .flatten()
            .flat_map(|entry| fs::read_link(entry.path()))
            .collect();
        Ok(Self {
            memory: mebibytes(&status, "VmRSS").context("a process has ended")?,
            peak_memory: mebibytes(&status, "VmHWM").context("a process has ended")?,
            descriptors: open.len() as u64,
            sockets: open.iter().filter(|target| target.to_string_lossy().starts_with("socket:")).count()
                as u64,
            processor_time: TICK * ticks,
        })
    }
}

pub fn hardware() -> Value {
    let read = |file| fs::read_to_string(file).unwrap_or_default();
    json!({
        "processor": field(&read("/proc/cpuinfo"), "model name"),
        "cores": std::thread::available_parallelism().map_or(0, usize::from),
        "memoryMib": mebibytes(&read("/proc/meminfo"), "MemTotal").map(f64::round),
    })
}

fn mebibytes(text: &str, name: &str) -> Option<f64> {
    Some(field(text, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
}

//! One `apply` beside very many Exceptions.

use anyhow::Context as _;
use countersign_workload::Digest;
use serde_json::{Value, json};

use super::{Size, alternate};
use crate::lab::Lab;
use crate::load::Latencies;
use crate::report::{Row, Target};
use crate::simulated::made_up::POLICY;

const CLUSTERS: usize = 20;
const APPLIES_IN_A_ROUND: usize = 6;

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Row> {
    let centrals = [lab.central("enforce")?, lab.central("enforce")?];
    let [crowded, empty] = &centrals;
    let _fleets = [crowded.join(CLUSTERS)?, empty.join(CLUSTERS)?];
    crowded.apply(&Vec::from_iter((0..size.exceptions).map(exception)))?;

    let mut numbers = size.exceptions..;
    let [beside, alone] = alternate(size.rounds * APPLIES_IN_A_ROUND, |side| {
        // What the last revision set going is not this one's cost.
        centrals.iter().try_for_each(|central| central.await_scan())?;
        let service = centrals.get(side).context("there is no such side")?.service()?;
        let document = exception(numbers.next().unwrap_or_default()).to_string();
        let mut once = Latencies::default();
        once.time(|| service.cli(&["apply", "-f", "-"], &document)?.ok().map(drop))?;
        Ok(once)
    })?;
    let work = format!("`apply` of one document beside {} Exceptions", size.exceptions);
    let stored =
        crowded.count("SELECT count(*) FROM documents WHERE kind = 'Exception' AND until IS NULL")?;
    Ok(Row::new("apply", work, &beside, Target::AtMost(2.0))
        .against("with none", &alone)
        .count("exceptions", stored))
}

/// It is as `promote --grandfather` would make it.
fn exception(number: usize) -> Value {
    let digest = Digest::sha256(&number.to_le_bytes());
    json!({
        "apiVersion": "countersign.dev/v1", "kind": "Exception", "metadata": {"name": format!("exception-{number}")},
        "spec": {
            "policy": POLICY, "reason": "It was running when the policy began to enforce.", "expires": "2999-01-01",
            "clusters": [format!("cluster-{:04}", number % CLUSTERS)], "namespaces": [format!("namespace-{}", number % 50)],
            "workload": {"kind": "Deployment", "name": format!("service-{number}")},
            "images": [format!("registry.example.com/service-{number}@{digest}")],
        },
    })
}

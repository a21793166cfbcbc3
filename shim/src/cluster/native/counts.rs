//! Reads an API server's own count of native warnings and denials.

use std::collections::BTreeMap;

use countersign_proto::v1::{NativeCount, Outcome};
use futures::{AsyncBufReadExt as _, TryStreamExt as _};

const CHECKS: &str = "apiserver_validating_admission_policy_check_total{";
const START_TIME: &str = "process_start_time_seconds ";

/// Gives what tells that API server process from others, and its counts. The page is large, so it is read line by line.
pub(super) async fn read(kubernetes: &kube::Client) -> anyhow::Result<(String, Vec<NativeCount>)> {
    let page = kubernetes.request_stream(axum::http::Request::get("/metrics").body(Vec::new())?).await?;
    let (mut lines, mut process, mut totals) =
        (std::pin::pin!(page.lines()), String::new(), BTreeMap::<_, i64>::new());
    while let Some(line) = lines.try_next().await? {
        if let Some(time) = line.strip_prefix(START_TIME) {
            time.clone_into(&mut process);
        } else if let Some((key, count)) = parse(&line) {
            *totals.entry(key).or_default() += count;
        }
    }
    Ok((
        process,
        totals
            .into_iter()
            .map(|((policy, outcome), total)| NativeCount { policy, outcome: outcome.into(), total })
            .collect(),
    ))
}

/// The labels that we read are Kubernetes names, so they have nothing escaped in them.
fn parse(line: &str) -> Option<((String, Outcome), i64)> {
    let (labels, value) = line.strip_prefix(CHECKS)?.rsplit_once("} ")?;
    let label = |name: &str| {
        labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
    };
    let outcome = [Outcome::Warn, Outcome::Deny]
        .into_iter()
        .find(|outcome| label("enforcement_action") == Some(outcome.word()))?;
    Some(((label("policy")?.to_owned(), outcome), value.parse::<f64>().ok()? as i64))
}

//! The warnings and denials as a SARIF 2.1.0 log, for code scanning.

use std::collections::BTreeMap;

use countersign_decision::Reason;
use countersign_proto::v1::Outcome;
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use super::Item;
use crate::cli::events::Finding;

pub(super) fn report(items: &[Item]) -> Value {
    let mut rules = BTreeMap::new();
    let mut results = Vec::new();
    for item in items {
        for finding in item.explained.failing(Outcome::Warn) {
            let id = format!("{}/{}", finding.policy, finding.reason).trim_start_matches('/').to_owned();
            let description = Reason::from_code(&finding.reason).cause();
            rules.insert(id.clone(), json!({"id": id, "shortDescription": {"text": description}}));
            results.push(result(item, finding, &id));
        }
    }
    let driver = json!({"name": "Countersign", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules.into_values())});
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    })
}

fn result(item: &Item, finding: &Finding, rule: &str) -> Value {
    // In a message, brackets would make a link.
    let text = finding.message.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    // GitHub takes no result without a file, so an image by itself stands for one.
    let file = if item.file.is_empty() { &item.explained.image } else { &item.file };
    json!({
        "ruleId": rule,
        "level": if finding.result == Outcome::Deny.word() { "error" } else { "warning" },
        "message": {"text": text},
        "locations": [{
            "physicalLocation": {"artifactLocation": {"uri": uri(file)}, "region": {"startLine": item.line.max(1)}},
            "logicalLocations": [{"name": item.title(), "kind": "resource"}],
        }],
    })
}

fn uri(path: &str) -> String {
    let encoded = |segment: &str| byte_serialize(segment.as_bytes()).collect::<String>().replace('+', "%20");
    Vec::from_iter(path.trim_start_matches("./").split('/').map(encoded)).join("/")
}

//! Decodes a file and splits it into documents.

use countersign_workload::text::shorten;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::node::{Node, Shape};
use super::problem::{Problem, Report, Severity};

const MAX_DOCUMENTS: usize = 20_000;
const MAX_NODES: usize = 2_000_000;

/// A Kubernetes object, and where it begins.
#[derive(Clone)]
pub struct Manifest {
    pub file: String,
    pub line: u64,
    pub object: Value,
}

/// The Kubernetes objects in a file, whatever their kinds. Of a repeated key the last counts, as for kubectl.
pub fn read_manifests(file: &str, content: &[u8]) -> Result<Vec<Manifest>, Vec<Problem>> {
    let report = Report::new(file);
    let nodes = parse_with(content, &report, DuplicateKeyPolicy::LastWins);
    if report.error_count() > 0 {
        return Err(report.into_problems());
    }
    Ok(nodes
        .iter()
        .map(|node| Manifest { file: file.to_owned(), line: node.line, object: node.to_json() })
        .collect())
}

/// The documents in a file, with lists opened and empty documents left out.
pub(crate) fn parse(content: &[u8], report: &Report) -> Vec<Node> {
    parse_with(content, report, DuplicateKeyPolicy::Error)
}

fn parse_with(content: &[u8], report: &Report, duplicate_keys: DuplicateKeyPolicy) -> Vec<Node> {
    let text = match decode(content) {
        Ok(text) => text,
        Err(line) => {
            let message = "the file is neither UTF-8 nor UTF-16 text; save it as UTF-8".to_owned();
            report.add(Severity::Error, line, "", message);
            return Vec::new();
        }
    };
    let options = serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_multiple_with_options::<Node>(&text, options) {
        Ok(nodes) => nodes.into_iter().filter(|node| !node.is_null()).flat_map(open_list).collect(),
        Err(error) => {
            let line = error.location().map_or(0, |location| location.line());
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            report.add(
                Severity::Error,
                line,
                "",
                format!("not valid YAML or JSON: {}", shorten(&cause, 300)),
            );
            Vec::new()
        }
    }
}

/// On failure, gives the line of the first bad byte.
fn decode(content: &[u8]) -> Result<String, u64> {
    // encoding_rs goes by the byte order mark alone, and YAML allows UTF-16 without one.
    let if_unmarked = match content {
        [_, 0, ..] => UTF_16LE,
        [0, _, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = if_unmarked.decode(content);
    if is_malformed {
        let readable = text.chars().take_while(|&character| character != char::REPLACEMENT_CHARACTER);
        return Err(readable.filter(|&character| character == '\n').count() as u64 + 1);
    }
    // Files joined with `cat` have a byte order mark at the start of later lines too.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

/// Opens `kind: List`, typed lists such as `ClusterImagePolicyList`, and JSON arrays.
fn open_list(node: Node) -> Vec<Node> {
    let items = match &node.shape {
        Shape::List(items) => items,
        Shape::Map(entries) => {
            let field = |name: &str| entries.iter().find(|(key, _)| key == name).map(|(_, node)| &node.shape);
            match (field("kind"), field("items")) {
                (Some(Shape::Scalar(Value::String(kind))), Some(Shape::List(items)))
                    if kind.ends_with("List") =>
                {
                    items
                }
                _ => return vec![node],
            }
        }
        Shape::Scalar(_) => return vec![node],
    };
    items.iter().cloned().flat_map(open_list).collect()
}

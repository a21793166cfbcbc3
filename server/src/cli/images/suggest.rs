//! `countersign suggest`.

use countersign_proto::v1::{Leftover, SuggestRequest, SuggestResponse, Suggestion};
use countersign_workload::text::count;
use serde_json::{Value, json};

use super::{client, discover};
use crate::cli::output::{self, Format, OutputArgs};
use crate::cli::{Answer, Remote};

const CAUTION: &str = "\
# These policies trust whoever has signed what runs now. Anyone who can push to a repository can sign
# there, so check each signer before you trust it.";

pub(in crate::cli) async fn run(remote: &Remote, args: &OutputArgs) -> anyhow::Result<Answer> {
    let SuggestResponse { policies, rest } = remote.call(client(remote).suggest(SuggestRequest {})).await?;
    match args.format {
        Format::Table | Format::Yaml => print_yaml(args, &policies, &rest)?,
        Format::Json | Format::Csv => {
            args.data(&as_data(&policies, &rest)?)?;
            output::note("Check each signer before you trust it.");
        }
    }
    let waiting = discover::ask(remote).await?.waiting;
    if waiting > 0 {
        output::note(format!(
            "warning: discover has not reached {} yet",
            count(waiting.try_into()?, "image")
        ));
    }
    Ok(Answer::Yes)
}

fn print_yaml(args: &OutputArgs, policies: &[Suggestion], rest: &[Leftover]) -> anyhow::Result<()> {
    let workloads = |number: i64| anyhow::Ok(count(number.try_into()?, "workload"));
    output::print(if policies.is_empty() {
        "# No image that lacks a policy has a known signer."
    } else {
        CAUTION
    })?;
    for Suggestion { document, passing, failing, unknown } in policies {
        output::print("---")?;
        output::print(format!("# Would pass {}, and warn of {failing}.", workloads(*passing)?))?;
        if *unknown > 0 {
            output::print(format!("# It is not known what it makes of {} more.", unknown))?;
        }
        args.data(&serde_json::from_str::<Value>(document)?)?;
    }
    for alike in rest.chunk_by(|a, b| a.reason == b.reason) {
        output::print(format!("\n# {}", alike.first().map_or("", |first| heading(&first.reason))))?;
        for Leftover { repository, workloads: number, .. } in alike {
            output::print(format!("#   {repository} ({})", workloads(*number)?))?;
        }
    }
    Ok(())
}

fn heading(reason: &str) -> &str {
    match reason {
        "unsigned" => "These have images that are unsigned:",
        "unknown-key" => {
            "These have images that are signed by an unknown key. Ask their owners for it, and write a policy:"
        }
        "unknown-certificate" => {
            "These have images with a certificate that no known root vouches for. Apply its TrustRoot, and discover again:"
        }
        "revoked" => "These have images whose signer is revoked:",
        "not-looked-up" => "These have images that are not looked up; see `countersign discover`:",
        other => other,
    }
}

fn as_data(policies: &[Suggestion], rest: &[Leftover]) -> anyhow::Result<Value> {
    let policy = |Suggestion { document, passing, failing, unknown }: &Suggestion| {
        let document: Value = serde_json::from_str(document)?;
        anyhow::Ok(json!({"document": document, "passing": passing, "failing": failing, "unknown": unknown}))
    };
    let leftover = |Leftover { repository, reason, workloads }: &Leftover| json!({"repository": repository, "reason": reason, "workloads": workloads});
    let policies = policies.iter().map(policy).collect::<anyhow::Result<Value>>()?;
    Ok(json!({"policies": policies, "rest": Value::from_iter(rest.iter().map(leftover))}))
}

//! `countersign explain`, and how it and `check` show a verdict.

use countersign_decision::WorkloadName;
use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::explain_service_client::ExplainServiceClient;
use countersign_proto::v1::{ExplainRequest, Explanation, Outcome, PolicyExplanation, SignatureExplanation};
use countersign_workload::WorkloadKind;
use countersign_workload::text::one_line;
use serde::Serialize;

use super::events::Finding;
use super::output::{self, Format, OutputArgs};
use super::{Answer, Remote};

#[derive(clap::Args)]
pub(super) struct Args {
    image: String,
    /// Judge it as in this cluster [default: as in one with no labels]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Judge it as in this namespace
    #[arg(short, long, default_value = "default", value_name = "NAME")]
    namespace: String,
    /// Judge it as in this workload, such as Deployment/web [default: as in a Pod with no labels]
    #[arg(long, value_name = "KIND/NAME", value_parser = parse_workload)]
    workload: Option<WorkloadName>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
pub(super) struct Explained {
    pub image: String,
    /// The manifest that names the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// What the tag resolved to, where a policy needed to know.
    digest: Option<String>,
    result: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub skipped: String,
    policies: Vec<PolicyExplanation>,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

pub(super) async fn run(remote: &Remote, args: Args) -> anyhow::Result<Answer> {
    let workload = args.workload.unwrap_or_default();
    let request = ExplainRequest {
        image: args.image.clone(),
        cluster: args.cluster.unwrap_or_default(),
        namespace: args.namespace,
        workload_kind: workload.kind,
        workload_name: workload.name,
    };
    let mut client =
        ExplainServiceClient::new(remote.connection()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let explained = Explained::new(args.image, None, remote.call(client.explain(request)).await?);
    match args.output.format {
        Format::Table => explained.print()?,
        _ => args.output.data(&explained)?,
    }
    answer(&[explained], Outcome::Deny)
}

pub(super) fn parse_workload(text: &str) -> Result<WorkloadName, &'static str> {
    let Some((kind, name)) = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty())
    else {
        return Err("write KIND/NAME, such as Deployment/web");
    };
    // As with kubectl, a built-in kind may be written in any case.
    let built_in = WorkloadKind::all().find(|known| known.kind.eq_ignore_ascii_case(kind));
    let kind = built_in.map_or(kind, |known| known.kind);
    Ok(WorkloadName { kind: kind.to_owned(), name: name.to_owned() })
}

/// No, if a finding is as bad as `fail_on`. If only faults are, the job was not done.
pub(super) fn answer<'a>(
    all: impl IntoIterator<Item = &'a Explained>,
    fail_on: Outcome,
) -> anyhow::Result<Answer> {
    let mut failing = all.into_iter().flat_map(|explained| explained.failing(fail_on)).peekable();
    if failing.peek().is_none() {
        return Ok(Answer::Yes);
    }
    anyhow::ensure!(!failing.all(Finding::is_fault), "an image could not be checked");
    Ok(Answer::No)
}

impl Explained {
    pub fn new(image: String, resource: Option<String>, explanation: Explanation) -> Self {
        let result = explanation.outcome().word();
        let Explanation { digest, findings, policies, skipped, notes, .. } = explanation;
        let (digest, findings) = (
            Some(digest).filter(|digest| !digest.is_empty()),
            findings.into_iter().map(Finding::from).collect(),
        );
        Self { image, resource, digest, result, skipped, policies, findings, notes }
    }

    /// Lists the findings that are as bad as `fail_on`, or worse.
    pub fn failing(&self, fail_on: Outcome) -> impl Iterator<Item = &Finding> {
        let is_bad =
            move |finding: &&Finding| [Outcome::Deny.word(), fail_on.word()].contains(&finding.result);
        self.findings.iter().filter(is_bad)
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let digest = self.digest.as_ref().map(|digest| format!("@{digest}")).unwrap_or_default();
        let place = self
            .resource
            .as_ref()
            .map(|resource| if self.image.is_empty() { resource.clone() } else { format!(" in {resource}") })
            .unwrap_or_default();
        let mut lines = Vec::new();
        for policy in &self.policies {
            lines.push(format!(
                "policy {} ({}): {}",
                policy.name,
                policy.mode,
                result(policy.passed, &policy.reason, "")
            ));
            for authority in &policy.authorities {
                let is_repeated =
                    authority.signatures.iter().any(|signature| signature.detail == authority.detail);
                let detail = if is_repeated { "" } else { &authority.detail };
                lines.push(format!(
                    "  authority {}: {}",
                    authority.name,
                    result(authority.passed, &authority.reason, detail)
                ));
                for signature in &authority.signatures {
                    lines.push(format!("    {}", describe(signature)));
                    lines.extend(
                        signature.claims.iter().map(|(name, value)| format!("      {name}: {value}")),
                    );
                    lines.extend(
                        signature
                            .annotations
                            .iter()
                            .map(|(key, value)| format!("      annotation {key}: {value}")),
                    );
                }
            }
        }
        lines.extend(self.findings.iter().map(|finding| match finding.exception.as_str() {
            "" => format!("{}: {}", finding.result, finding.message),
            exception => format!("excepted by {exception}: {}", finding.message),
        }));
        if lines.is_empty() {
            lines.push(
                if self.skipped.is_empty() { "no policy covers this image" } else { &self.skipped }
                    .to_owned(),
            );
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        output::print(one_line(&format!("{:<5}  {}{digest}{place}", self.result, self.image)))?;
        lines.iter().try_for_each(|line| output::print(format!("       {}", one_line(line))))
    }
}

fn describe(signature: &SignatureExplanation) -> String {
    let SignatureExplanation { id, format, predicate_type, subject, issuer, passed, reason, detail, .. } =
        signature;
    let mut name = match (predicate_type.as_str(), id.as_str()) {
        ("", "") => return detail.clone(),
        ("", _) => "signature".to_owned(),
        (kind, _) => format!("attestation {kind}"),
    };
    if !id.is_empty() {
        name += &format!(" {id:.12} ({format})");
    }
    if *passed && !subject.is_empty() {
        name += &format!(" by {subject} from {issuer}");
    }
    format!(
        "{name}: {}",
        if *passed {
            "valid"
        } else if detail.is_empty() {
            reason
        } else {
            detail
        }
    )
}

fn result(passed: bool, reason: &str, detail: &str) -> String {
    match (passed, detail) {
        (true, _) => "passed".to_owned(),
        (false, "") => format!("failed, {reason}"),
        (false, _) => format!("failed, {reason}. {detail}"),
    }
}

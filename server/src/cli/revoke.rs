//! `countersign revoke`.

use std::path::PathBuf;

use anyhow::Context as _;
use countersign_policy::{Document, Fingerprint};
use countersign_proto::v1::{RevokeRequest, RevokeResponse};
use countersign_workload::text::count;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::documents::show_changes;
use super::message::MessageArgs;
use super::output::{self, Format, OutputArgs};
use super::rollout::{self, Listed};
use super::{Answer, Refusal, Remote, files};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["key", "certificate", "identity", "subject", "digest"]))]
pub(super) struct Args {
    /// A public key, such as cosign.pub
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A Notation signer's certificate, or one of its CAs', in PEM or DER
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// A Notation signer's subject in full, such as "C=US, ST=WA, O=Acme, CN=ci"
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// The subject of keyless certificates in full, or the ARN of an AWS Signer profile
    #[arg(long, value_name = "SUBJECT")]
    identity: Option<String>,
    /// Only that identity from this issuer
    #[arg(long, requires = "identity", value_name = "URL")]
    issuer: Option<String>,
    /// One image, as sha256:… or with its name before an @
    #[arg(long)]
    digest: Option<String>,
    /// Spare what a trusted log or timestamp shows was signed before this date or time
    #[arg(long, conflicts_with = "digest", value_name = "TIME")]
    signed_after: Option<String>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// List the running workloads that it would hit, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    message: MessageArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) async fn run(remote: &Remote, args: Args) -> anyhow::Result<Answer> {
    // A slip in the year would spare everything. The day's grace is for time zones.
    let day = args
        .signed_after
        .as_ref()
        .and_then(|time| format!("{}T00:00:00Z", time.get(..10)?).parse::<Timestamp>().ok());
    if day.is_some_and(|day| day.duration_since(Timestamp::now()).as_hours() >= 24) {
        return Err(Refusal("--signed-after is in the future; give the time of the leak".to_owned()).into());
    }
    let key = args
        .key
        .map(|path| std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display())))
        .transpose()?;
    let digest = args.digest.and_then(|text| text.rsplit('@').next().map(str::to_owned));
    let mut fields = vec![
        ("key", key),
        ("identity", args.identity),
        ("issuer", args.issuer),
        ("digest", digest),
        ("signedAfter", args.signed_after),
    ];
    let certificate = args.certificate.as_deref().map(files::read_certificates).transpose()?;
    fields.extend(
        [("certificate", certificate), ("subject", args.subject)]
            .into_iter()
            .filter(|(_, value)| value.is_some()),
    );
    let name = format!("revoked-{:.12}", Fingerprint::of(&fields).to_string());
    let spec: Value = fields
        .into_iter()
        .chain([("reason", args.reason)])
        .filter_map(|(field, value)| Some((field, value?)))
        .collect();
    let document = json!({"apiVersion": "countersign.dev/v1", "kind": "Revocation", "metadata": {"name": name}, "spec": spec});
    // Here, so that a private key given by mistake is not sent anywhere.
    Document::from_body(&document).map_err(|problems| {
        files::show(&problems);
        Refusal("nothing was revoked".to_owned())
    })?;

    let request = RevokeRequest { document: document.to_string(), dry_run: args.dry_run };
    let request = args.message.attach(remote, request).await?;
    let RevokeResponse { revision, changes, affected, incomplete, unheard } =
        remote.call(rollout::client(remote).revoke(request)).await?;
    let affected: Vec<Listed> = affected.into_iter().map(Into::into).collect();
    match args.output.format {
        Format::Json => args.output.data(&json!({
            "revision": revision, "document": document, "affected": affected, "incomplete": incomplete, "unheard": unheard,
        }))?,
        Format::Yaml => args.output.data(&document)?,
        Format::Csv => args.output.list(&affected)?,
        Format::Table => {
            show_changes(&changes, revision, args.dry_run)?;
            output::print(format!(
                "It hits {}{}. No Pod is evicted.",
                if incomplete { "at least " } else { "" },
                count(affected.len(), "running workload")
            ))?;
            (!affected.is_empty()).then(|| args.output.list(&affected)).transpose()?;
        }
    }
    if incomplete {
        output::note(
            "warning: some images could not be checked, so more may be hit; see `countersign findings`",
        );
    }
    if !unheard.is_empty() {
        output::note(format!("warning: these shims have not heard of it yet: {}", unheard.join(", ")));
    }
    Ok(Answer::Yes)
}

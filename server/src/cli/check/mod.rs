//! `countersign check`: asks the service how a cluster would judge something, or judges it here from files.

mod junit;
mod local;
mod sarif;

use std::path::PathBuf;

use countersign_policy::{Problem, SourceFile};
use countersign_proto::v1::explain_service_client::ExplainServiceClient;
use countersign_proto::v1::{self, CheckRequest, CheckResponse, Checked, Outcome};
use countersign_workload::text::one_line;

pub(super) use local::with_files;

use super::explain::{self, Explained};
use super::output::{self, Format, OutputArgs};
use super::{Answer, Refusal, Remote, cluster, files};
use crate::sources::SourceArgs;
use crate::wire;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Judge as this cluster would. The service answers, unless -f is given
    #[arg(long, required_unless_present = "policies", value_name = "NAME")]
    cluster: Option<String>,
    /// Judge here, by this policy file or folder, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "POLICIES")]
    policies: Vec<PathBuf>,
    /// With -f, judge as in a cluster with this label; may be repeated
    #[arg(long = "cluster-label", requires = "policies", value_name = "KEY=VALUE", value_parser = cluster::parse_label)]
    cluster_labels: Vec<(String, String)>,
    /// The namespace of the images, and of manifests that name none
    #[arg(short, long, default_value = "default", value_name = "NAME")]
    namespace: String,
    /// Images to judge
    #[arg(required_unless_present = "resource", conflicts_with = "resource", value_name = "IMAGE")]
    images: Vec<String>,
    /// Judge these Kubernetes manifests and their images, or - for standard input; may be repeated
    #[arg(long, value_name = "FILE")]
    resource: Vec<PathBuf>,
    /// Exit with 1 from this result on
    #[arg(long, value_enum, default_value = "deny", value_name = "RESULT")]
    fail_on: FailOn,
    /// How to print the result
    #[arg(short = 'o', long = "output", value_enum, default_value = "table", value_name = "FORMAT")]
    format: ReportFormat,
    #[command(flatten)]
    sources: SourceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    Warn,
    Deny,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ReportFormat {
    Table,
    Json,
    Yaml,
    Junit,
    Sarif,
}

/// One result, with the place of its manifest.
struct Item {
    explained: Explained,
    namespace: String,
    /// This is empty for an image by itself.
    file: String,
    line: u64,
}

pub(super) async fn in_cluster(remote: &Remote, args: Args) -> anyhow::Result<Answer> {
    let manifests = args.read_manifests()?.into_iter();
    let request = CheckRequest {
        cluster: args.cluster.clone().unwrap_or_default(),
        namespace: args.namespace.clone(),
        images: args.images.clone(),
        manifests: manifests.map(|SourceFile { name, content }| v1::File { name, content }).collect(),
    };
    let mut client = ExplainServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX);
    let CheckResponse { items, problems, notes } = remote.call(client.check(request)).await?;
    if !problems.is_empty() {
        return Err(invalid_manifests(&Vec::from_iter(problems.into_iter().map(wire::read_problem))));
    }
    for note in notes {
        output::note(one_line(&format!("note: {note}")));
    }
    args.report(items)
}

impl Args {
    pub fn has_policy_files(&self) -> bool {
        !self.policies.is_empty()
    }

    /// An empty input is most likely from a command before the pipe that has failed, and must not pass.
    fn read_manifests(&self) -> anyhow::Result<Vec<SourceFile>> {
        let files = files::read(&self.resource)?;
        let is_empty = !files.is_empty() && files.iter().all(|file| file.content.trim_ascii().is_empty());
        anyhow::ensure!(
            self.has_policy_files() || !is_empty,
            "--resource is empty; see that the command before it works"
        );
        Ok(files)
    }

    fn report(&self, checked: Vec<Checked>) -> anyhow::Result<Answer> {
        if checked.is_empty() {
            output::note("The manifests have nothing that the policies are for.");
        }
        let fail_on = match self.fail_on {
            FailOn::Warn => Outcome::Warn,
            FailOn::Deny => Outcome::Deny,
        };
        let items: Vec<Item> = checked.into_iter().map(Item::from).collect();
        let explained: Vec<&Explained> = items.iter().map(|item| &item.explained).collect();
        match self.format {
            ReportFormat::Table => explained.iter().try_for_each(|explained| explained.print())?,
            ReportFormat::Json => OutputArgs { format: Format::Json }.data(&explained)?,
            ReportFormat::Yaml => OutputArgs { format: Format::Yaml }.data(&explained)?,
            ReportFormat::Junit => output::print(junit::report(&items, fail_on))?,
            ReportFormat::Sarif => OutputArgs { format: Format::Json }.data(&sarif::report(&items))?,
        }
        explain::answer(explained, fail_on)
    }
}

impl From<Checked> for Item {
    fn from(Checked { image, resource, namespace, file, line, explanation }: Checked) -> Self {
        let resource = Some(resource).filter(|resource| !resource.is_empty());
        Self {
            explained: Explained::new(image, resource, explanation.unwrap_or_default()),
            namespace,
            file,
            line,
        }
    }
}

impl Item {
    fn title(&self) -> String {
        let Explained { resource, image, .. } = &self.explained;
        one_line(format!("{} {image}", resource.as_deref().unwrap_or_default()).trim())
    }
}

fn invalid_manifests(problems: &[Problem]) -> anyhow::Error {
    files::show(problems);
    Refusal("the manifests are not valid".to_owned()).into()
}
